"""What a service loads once for all of its variants: the engine, and the reward model."""

import json
import sys
from pathlib import Path
from typing import assert_never

from audition.base.processes import release_freed_memory
from audition.checkpoint.reading.architecture import parse_config
from audition.prompting.vocabulary import Vocabulary
from audition.serving.completion import CompletionRequest, Ending, Engine
from audition.serving.cores import SharedCores
from audition.serving.decoders import decoder_for
from audition.serving.engine import TorchEngine
from audition.serving.loading import end_of_text_ids, load_model
from audition.serving.responder import Responder
from audition.serving.reward import RewardModel
from audition.serving.spec import EngineSpec, Variant
from audition.serving.vllm import VllmEngine
from audition.serving.vllm_artifact import VllmArtifact
from audition.serving.watchdog import HUNG_SECONDS, until_hung
from audition.storage.fetching import verified_folder
from audition.storage.node_cache import CacheSpec, NodeCache
from audition.submission import GenerationParams

_PROBE = CompletionRequest(
    [0], GenerationParams(max_output_tokens=1), 0, Ending(lambda ids: "", (), ()), "probe"
)


class LoadedModels:
    def __init__(
        self,
        spec: EngineSpec,
        work: Path,
        cores_lock: Path | None = None,
        node_cache: CacheSpec | None = None,
    ) -> None:
        """Load the models. Those that the node's cache cannot take are copied into `work`.

        Services with the same `cores_lock` take turns at the CPU.
        """
        self._cache = NodeCache(node_cache) if node_cache else None
        folder = verified_folder(spec.model_uri, spec.store, work / "model", self._cache)
        self.vocabulary = Vocabulary.load(folder)
        self.end_of_text, self.known_ids = end_of_text_ids(folder), _ids_with_embeddings(folder)
        # First, since vLLM takes memory that appears on its card while it starts for its own.
        self.reward = _reward_model(spec, work, self._cache) if spec.reward_uri else None
        self.engine = _engine(spec, folder, cores_lock)
        self._is_hung = False
        release_freed_memory()  # The weights as they were before they were packed.

    @property
    def alive(self) -> bool:
        return self.engine.alive and not self._is_hung

    def last_words(self) -> str:
        if self._is_hung:
            return f"It made no progress for {HUNG_SECONDS} s."
        return self.engine.last_words()

    def responder(self, variant: Variant) -> Responder:
        if isinstance(self.engine, VllmEngine):
            self.engine.artifact.refuse_more_than_it_covers(variant.generation_params.total_tokens)
        return Responder(self, variant)

    async def watch(self) -> None:
        await until_hung(self.engine.progress, self._probe)
        self._is_hung = True

    def close(self) -> None:
        self.engine.close()
        if self._cache:
            self._cache.close()

    async def _probe(self) -> None:
        """Go the way of a request: through the thread that ranks, and through the engine."""
        await self.engine.compute(lambda: None)
        await self.engine.complete(_PROBE)


def _ids_with_embeddings(folder: Path) -> range:
    config = parse_config(json.loads((folder / "config.json").read_bytes()))
    return range(getattr(config, "vocab_size", None) or sys.maxsize)


def _engine(spec: EngineSpec, folder: Path, cores_lock: Path | None) -> Engine:
    match spec.engine:
        case "vllm":
            return VllmEngine(spec, VllmArtifact.read(folder))
        case "torch":
            model = load_model(folder, "model")
            on_cpu = model.device.type == "cpu"
            cores = SharedCores(cores_lock) if cores_lock and on_cpu else None
            decoder = decoder_for(model, half=not spec.exact, cache_bytes=spec.prefix_cache_bytes)
            return TorchEngine(decoder, spec.batch_candidates, cores, on_cpu=on_cpu)
        case _:
            assert_never(spec.engine)


def _reward_model(spec: EngineSpec, work: Path, cache: NodeCache | None) -> RewardModel:
    assert spec.reward_uri
    folder = verified_folder(spec.reward_uri, spec.store, work / "reward", cache)
    model = load_model(folder, "reward")
    return RewardModel(model, Vocabulary.load(folder), cache_bytes=spec.prefix_cache_bytes)
