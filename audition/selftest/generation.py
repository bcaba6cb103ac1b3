"""Checks the torch engine: its logits, its sampling, and what it does after a kernel's fault."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from audition.selftest.comparing import (
    as_array,
    errors_found,
    largest_error,
    relative_error,
    within,
    wrong_result,
)
from audition.selftest.models import VOCABULARY_SIZE, TinyModels, reference
from audition.serving.completion import Completion, CompletionRequest, Ending
from audition.serving.decoders import Decoder, decoder_for
from audition.serving.engine import TorchEngine
from audition.serving.loading import load_model
from audition.serving.sampling import sample
from audition.submission import GenerationParams

# Of the logits' length. bfloat16 on a CPU is off by 0.013.
_FLOAT32_LIMIT, _16_BIT_LIMIT = 1e-3, 0.05
# In nats, for a candidate's mean, and for how far a drawn token may lie below the top k.
_SCORE_LIMIT, _TOP_K_LIMIT = 0.05, 0.2
_PARAMS = GenerationParams(best_of=8, max_output_tokens=16, top_k=8)
# Longer than a block of a GPU's attention.
_PROMPT = np.random.default_rng(0).integers(3, VOCABULARY_SIZE, 300).tolist()
_CACHE_BYTES = 10**8
_DRAWS = 1000


def check_generation(models: TinyModels) -> str:
    artifact = models.converted("w8").folder
    plain, comparisons = reference(artifact), []
    if models.device.type == "cpu":
        error = _logits_error(decoder_for(load_model(artifact, "model")), plain)
        comparisons.append(within("float32 logits", error, _FLOAT32_LIMIT))
    decoder = decoder_for(load_model(artifact, "model"), half=True, cache_bytes=_CACHE_BYTES)
    comparisons.append(within("16-bit logits", _logits_error(decoder, plain), _16_BIT_LIMIT))
    with closing(TorchEngine(decoder, _PARAMS.best_of)) as engine:
        # The second time, the prompt and its logits come from the cache.
        first, again = (_generate(engine, _PROMPT) for _ in range(2))
    comparisons += _compare_candidates(first, plain)
    comparisons.append(within("sampling", _sampling_error(models.device), 2 / _DRAWS))
    if first != again:
        raise wrong_result("The same seed gave other replies once its prompt was cached.")
    return f"A seed repeats. {errors_found(*comparisons)}"


def check_kernel_fault(models: TinyModels) -> str:
    """Look up a token that does not exist. On CUDA, every later call then fails too."""
    decoder = decoder_for(load_model(models.source(), "model"))
    with closing(TorchEngine(decoder, _PARAMS.best_of)) as engine:
        before = _generate(engine, _PROMPT[:8])
        if not engine.generate(_request([VOCABULARY_SIZE])).exception():
            raise wrong_result("A token outside the vocabulary raised no error.")
        if not engine.alive:
            return "The engine reports itself dead after a fault, so its service would be replaced."
        after = engine.generate(_request(_PROMPT[:8]))
        if after.exception() or after.result() != before:
            raise wrong_result("After a fault the engine reports itself alive, but does not work.")
    return "The engine answers as before after a failed request."


def _request(prompt: Sequence[int]) -> CompletionRequest:
    """Make a request whose replies spell out their token ids."""
    return CompletionRequest(
        prompt, _PARAMS, 0, Ending(lambda ids: " ".join(map(str, ids)), (), ())
    )


def _generate(engine: TorchEngine, prompt: Sequence[int]) -> list[Completion]:
    return engine.generate(_request(prompt)).result()


@torch.inference_mode()
def _logits_error(decoder: Decoder[Any], plain: Any) -> float:
    """Feed a prompt, and then fixed tokens to each of its branches."""
    replies = torch.tensor(_PROMPT[:32]).view(4, -1)
    cache = decoder.new_cache("logits")
    feeds = (torch.tensor([_PROMPT]), *replies[:, :-1].split(1, 1))
    steps = [decoder.step([(cache, tokens)])[0].expand(len(replies), -1) for tokens in feeds]
    return relative_error(torch.stack(steps, 1), _plain_logits(plain, replies.tolist()))


def _compare_candidates(candidates: list[Completion], plain: Any) -> list[str]:
    """Compare by the tokens that were drawn, since in 16 bits a near tie may fall either way."""
    replies = [list(map(int, each.text.split())) for each in candidates]
    wanted = log_softmax(_plain_logits(plain, replies), -1)
    drawn = np.take_along_axis(wanted, np.array(replies)[..., None], -1)[..., 0]
    below_top_k = (np.sort(wanted)[..., -_PARAMS.top_k] - drawn).clip(0).max()
    scores = [each.mean_log_probability for each in candidates]
    return [
        within("scores", largest_error(scores, drawn.mean(-1)), _SCORE_LIMIT),
        within("top-k", below_top_k, _TOP_K_LIMIT),
    ]


def _sampling_error(device: torch.device) -> float:
    """Sample with evenly spaced draws, so that each token's share should be its probability."""
    logits = np.random.default_rng(0).normal(size=VOCABULARY_SIZE)
    wanted = softmax(np.where(logits >= np.sort(logits)[-_PARAMS.top_k], logits, -np.inf))
    rows = torch.tensor(logits, dtype=torch.float32, device=device).expand(_DRAWS, -1)
    draws = torch.arange(0.5, _DRAWS, device=device) / _DRAWS
    tokens = sample(rows, rows.new_empty(_DRAWS, 0, dtype=torch.long), draws, _PARAMS)
    return largest_error(np.bincount(tokens.tolist(), minlength=len(logits)) / _DRAWS, wanted)


@torch.no_grad()
def _plain_logits(plain: Any, replies: list[list[int]]) -> NDArray[np.float64]:
    """Return the logits that each token of each reply was drawn from."""
    ids = torch.tensor([_PROMPT + reply[:-1] for reply in replies])
    return as_array(plain(ids).logits[:, len(_PROMPT) - 1 :])
