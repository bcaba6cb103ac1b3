"""Quantizing as a whole process: beside llmcompressor, and on a model ten times the size."""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch

from audition.checkpoint.quantizing.quality import TOKENS_PER_TEXT
from audition.checkpoint.recipe import DTYPE_BYTES, Recipe
from audition.checkpoint.samples import held_out_texts
from audition.prompting.vocabulary import Vocabulary
from audition.serving.decoders import decoder_for
from audition.serving.loading import load_model
from benchmarks.speed.figures import Figure, Measures, Series, in_turn, ratios
from benchmarks.speed.workshop import PROGRAMS, Workshop
from tests.support.models import checked, load, logits, mean_kl, save, tiny, token_by_token

# Each layer is 90 MB, and its largest tensor 23 MB.
_SYNTHETIC = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16}
_SYNTHETIC |= {"num_key_value_heads": 2, "head_dim": 128, "dtype": "bfloat16"}
_STEPS = ("preflight", "writing", "quality gate")


def quantize(shop: Workshop, rounds: int) -> list[Figure]:
    """Time a whole conversion against llmcompressor, which has no preflight and no quality gate."""
    vocabulary = Vocabulary.load(shop.source)
    texts = [torch.tensor([vocabulary.encode(t)[:TOKENS_PER_TEXT]]) for t in held_out_texts()]
    source = load(shop.source)
    wanted = torch.cat([logits(source, ids) for ids in texts])
    figures = []
    for profile in ("w8", "w4"):
        with shop.scratch() as scratch:
            ours, theirs = scratch / "a", scratch / "b"
            recipe = _recipe(shop.source, profile, scratch)
            scheme = recipe.scheme.model_dump(include={"bits", "group_size"})
            whole, peer = in_turn(
                rounds,
                partial(_turn, shop, None, output=ours, source=shop.source, profile=profile),
                partial(_turn, shop, "llmcompressor", output=theirs, source=shop.source, **scheme),
            )
            our_kl, their_kl = (
                mean_kl(wanted, torch.cat([logits(model, ids) for ids in texts]))
                for model in (load(ours / "artifact"), load(theirs / "artifact"))
            )
        figures += [
            *_beside(profile, whole, peer, at_least=1 if profile == "w8" else None),
            Figure(f"{profile}: KL, Audition / llmcompressor", [our_kl / their_kl], at_most=1.05),
        ]
    decoder = decoder_for(load_model(shop.artifact, "model"), half=True)
    served = mean_kl(wanted, token_by_token(decoder, torch.cat(texts)))
    return [*figures, Figure("w8: KL through the engine, as it serves", [served], at_most=0.005)]


def quantize_large(shop: Workshop, rounds: int) -> list[Figure]:
    """The same at 1.1B parameters, in one file, as models of that size come."""
    source = shop.large("5GB")
    with shop.scratch() as scratch:
        scheme = _recipe(source, "w8", scratch).scheme.model_dump(include={"bits", "group_size"})
        whole, peer = in_turn(
            -(-rounds // 3),
            partial(_turn, shop, None, output=scratch / "a", source=source, profile="w8"),
            partial(_turn, shop, "llmcompressor", output=scratch / "b", source=source, **scheme),
        )
    return [
        *_beside("w8", whole, peer, at_least=2),
        Figure("Audition's peak memory, MB", whole["peak_mb"]),
        Figure("That / llmcompressor's", ratios(whole["peak_mb"], peer["peak_mb"]), at_most=0.5),
    ]


def _beside(profile: str, whole: Series, peer: Series, at_least: float | None) -> list[Figure]:
    def lead(seconds: list[float]) -> list[float]:
        return ratios(peer["seconds"], seconds)

    ungated = [a - b for a, b in zip(whole["seconds"], whole["quality gate"], strict=True)]
    return [
        Figure(f"{profile}: Audition's whole conversion, s", whole["seconds"]),
        *(Figure(f"{profile}: of that, {step}, s", whole[step]) for step in _STEPS),
        Figure(f"{profile}: llmcompressor, s", peer["seconds"]),
        Figure(f"{profile}: llmcompressor / Audition", lead(whole["seconds"]), at_least=at_least),
        Figure(f"{profile}: the same, without the quality gate", lead(ungated)),
    ]


def scale(shop: Workshop, rounds: int) -> list[Figure]:
    """Measure how the time and memory of writing the weights grow with the model."""
    with shop.scratch() as scratch:
        sides = []
        for layers in (2, 20):
            folder = scratch / str(layers)
            save(
                tiny(num_hidden_layers=layers, **_SYNTHETIC),
                folder / "model",
                max_shard_size="200MB",
            )
            recipe = _recipe(folder / "model", "w8", folder)
            sides.append(
                partial(_turn, shop, None, output=folder / "out", recipe=folder / "recipe.json")
            )
        small, large = in_turn(rounds, *sides)
    shard = max(sum(map(recipe.scheme.stored_bytes, each.tensors)) for each in recipe.shards)
    bound = (shard + max(t.count * DTYPE_BYTES[t.dtype] for t in recipe.tensors)) / 1e6
    return [
        Figure("Small, without Python's start, s", small["work"]),
        Figure("Large, without Python's start, s", large["work"]),
        Figure("Large / small", ratios(large["work"], small["work"]), at_most=12),
        Figure("Small, MB added at the peak", small["added_mb"]),
        Figure("Large, MB added at the peak", large["added_mb"]),
        Figure("Large, MB of source", [recipe.download_bytes / 1e6]),
        Figure(
            "Large's peak / (an output shard + the largest tensor)",
            [added / bound for added in large["added_mb"]],
            at_most=1,
        ),
    ]


def _recipe(source: Path, profile: str, folder: Path) -> Recipe:
    recipe = checked(source, quantization=profile).recipes["model"]
    (folder / "recipe.json").write_text(recipe.model_dump_json())
    return recipe


def _turn(shop: Workshop, peer: str | None, _: int, **setup: Any) -> Measures:
    shutil.rmtree(setup["output"], ignore_errors=True)
    program = PROGRAMS / f"quantize_{peer or 'audition'}.py"
    seconds, said = shop.run(shop.python(peer), program, json.dumps(setup, default=str))
    return {"seconds": seconds, **json.loads(said)}
