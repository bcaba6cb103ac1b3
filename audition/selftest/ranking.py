"""Checks the scores of both kinds of reward model, and the memory that a long chat takes."""

from pathlib import Path

import torch

from audition.checkpoint.checking.placement import REWARD_BYTES
from audition.prompting.chat import ChatRequest
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.records import human_bytes
from audition.selftest.comparing import errors_found, largest_error, within, wrong_result
from audition.selftest.memory import PeakMemory
from audition.selftest.models import TinyModels, reference
from audition.serving.loading import load_model
from audition.serving.reward import MAX_REWARD_TOKENS, RewardModel
from audition.submission import Formatter

# The scores are about 1 in size. bfloat16 on a CPU is off by 0.014.
_LIMITS = {torch.float32: 1e-3, torch.bfloat16: 0.06}
# The other half is for the CUDA context.
_MEMORY_LIMIT = REWARD_BYTES // 2
_PERSONA = "The keeper of a lighthouse, who counts the ships and never sleeps. "
_CANDIDATES = ("Yes.", "Not before the tide turns", "Who is there?", "Eleven ships, and one boat!")


def check_ranking(models: TinyModels) -> str:
    request, comparisons = ChatRequest(memory=_PERSONA * 4), []
    for kind in ("causal", "encoder"):
        folder = models.source(f"{kind} reward")
        (reward, dtype), plain = _load(folder), reference(folder, "reward")
        with torch.no_grad():
            inputs = reward.inputs(request, _CANDIDATES)
            wanted = [plain(torch.tensor([ids])).logits.item() for ids in inputs]
        # The second time, a causal model takes the chat from its cache.
        scores = [reward.score(request, _CANDIDATES) for _ in range(2)]
        comparisons.append(within(f"{kind} scores", largest_error(scores, wanted), _LIMITS[dtype]))
    return errors_found(*comparisons)


def check_memory(models: TinyModels) -> str:
    """Rank after the longest chat, within what placement leaves on a card beside vLLM."""
    reward, _ = _load(models.source("causal reward"))
    request = ChatRequest(memory=_PERSONA * (MAX_REWARD_TOKENS // len(_PERSONA)))
    tokens = max(map(len, reward.inputs(request, _CANDIDATES)))
    with PeakMemory(models.device) as memory:
        reward.score(request, _CANDIDATES)
    found = (
        f"{tokens:,} tokens took {human_bytes(memory.growth)} (limit {human_bytes(_MEMORY_LIMIT)})."
    )
    if memory.growth > _MEMORY_LIMIT:
        raise wrong_result(found)
    return found


def _load(folder: Path) -> tuple[RewardModel, torch.dtype]:
    model = load_model(folder, "reward")
    dtype, renderer = model.dtype, Renderer.of(Formatter(), None)
    return RewardModel(model, Vocabulary.load(folder), renderer, cache_bytes=10**8), dtype
