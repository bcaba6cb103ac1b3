"""A chat request's way to its reply: prompt, candidates, ranking."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from audition.errors import PermanentError
from audition.processes import release_freed_memory
from audition.prompting.chat import Candidate, ChatRequest, Reply
from audition.prompting.prompt import build_prompt, quick_prompt
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.serving.completion import Ending, Engine
from audition.serving.decoders import decoder_for
from audition.serving.engine import TorchEngine
from audition.serving.fetching import verified_folder
from audition.serving.loading import end_of_text_ids, load_model
from audition.serving.reward import RewardModel
from audition.serving.spec import ServiceSpec
from audition.serving.vllm import VllmEngine


class Responder:
    def __init__(self, spec: ServiceSpec, work: Path) -> None:
        """`work` is where artifacts are copied to, if they are not on this disk."""
        self._params = spec.generation_params
        folder = verified_folder(spec.model_uri, spec.store, work / "model")
        self._vocabulary = vocabulary = Vocabulary.load(folder)
        self._renderer = Renderer.of(spec.formatter, vocabulary.chat_template)
        stop_words = [*self._params.stopping_words, *filter(None, [self._renderer.end_of_turn])]
        stop_ids = vocabulary.control_ids | end_of_text_ids(folder)
        ending = Ending(vocabulary.continuation, stop_ids, stop_words)
        # First, since vLLM takes memory that appears on its card while it starts for its own.
        self._reward = _reward_model(spec, work) if spec.reward_uri else None
        self.engine = _engine(spec, folder, ending)
        release_freed_memory()  # The weights as they were before they were packed.

    @property
    def alive(self) -> bool:
        return self.engine.alive

    async def reply(self, request: ChatRequest) -> Reply:
        needs = (request, self._renderer, self._vocabulary, self._params.input_tokens)
        # Handing a short prompt to a thread would cost as much as making it.
        prompt = quick_prompt(*needs) or await asyncio.to_thread(build_prompt, *needs)
        completions = await self.engine.complete(prompt.ids, self._params, request.seed)
        texts = [completion.text for completion in completions]
        scores = [completion.mean_log_probability for completion in completions]
        if self._reward:
            scores = await self.engine.compute(partial(self._reward.score, request, texts))
        candidates = ranked(texts, scores)
        return Reply(
            model_input=prompt.text, model_output=candidates[0].text, candidates=candidates
        )

    def close(self) -> None:
        self.engine.close()


def ranked(texts: Sequence[str], scores: Sequence[float]) -> list[Candidate]:
    """Best first. A blank reply is likely, so it scores well, but it never beats a real one."""
    if not all(map(math.isfinite, scores)):
        raise PermanentError(
            "weights_not_finite",
            "The reward model's scores overflow to NaN or infinity.",
            "Choose another reward model.",
        )
    candidates = (Candidate(text=t, score=s) for t, s in zip(texts, scores, strict=True))
    return sorted(candidates, key=lambda c: (not c.text.strip(), -c.score))


def _engine(spec: ServiceSpec, folder: Path, ending: Ending) -> Engine:
    if spec.engine == "vllm":
        return VllmEngine(spec, folder, ending)
    decoder = decoder_for(
        load_model(folder, "model"), half=not spec.exact, cache_bytes=spec.prefix_cache_bytes
    )
    return TorchEngine(decoder, ending, spec.max_batch_candidates)


def _reward_model(spec: ServiceSpec, work: Path) -> RewardModel:
    assert spec.reward_uri
    folder = verified_folder(spec.reward_uri, spec.store, work / "reward")
    vocabulary = Vocabulary.load(folder)
    renderer = Renderer.of(spec.reward_formatter, vocabulary.chat_template)
    return RewardModel(load_model(folder, "reward"), vocabulary, renderer, spec.prefix_cache_bytes)
