"""Quantizing as a whole process: beside llmcompressor, and on a model ten times the size."""

import json
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch

from audition.checkpoint.quantizing.direct import DirectConversion
from audition.checkpoint.quantizing.quality import TOKENS_PER_TEXT
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import DTYPE_BYTES, Recipe
from audition.checkpoint.samples import held_out_texts
from audition.prompting.vocabulary import Vocabulary
from audition.serving.decoders import decoder_for
from audition.serving.loading import load_model
from benchmarks.speed.figures import Figure, Measures, in_turn, ratios
from benchmarks.speed.workshop import PROGRAMS, Workshop
from tests.support.models import checked, load, logits, mean_kl, save, tiny, token_by_token

# Each layer is 90 MB, and its largest tensor 23 MB.
_SYNTHETIC = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16}
_SYNTHETIC |= {"num_key_value_heads": 2, "head_dim": 128, "dtype": "bfloat16"}


def quantize(shop: Workshop, rounds: int) -> list[Figure]:
    vocabulary = Vocabulary.load(shop.source)
    texts = [torch.tensor([vocabulary.encode(t)[:TOKENS_PER_TEXT]]) for t in held_out_texts()]
    source = load(shop.source)
    wanted = torch.cat([logits(source, ids) for ids in texts])
    figures = []
    for profile in ("w8", "w4"):
        with shop.scratch() as scratch:
            recipe, ours, theirs = (
                _recipe(shop.source, profile, scratch),
                scratch / "a",
                scratch / "b",
            )
            scheme = recipe.scheme.model_dump(include={"bits", "group_size"})
            whole, they, planned = in_turn(
                rounds,
                partial(_turn, shop, None, output=ours, source=shop.source, profile=profile),
                partial(_turn, shop, "llmcompressor", output=theirs, source=shop.source, **scheme),
                partial(_turn, shop, None, output=ours, recipe=scratch / "recipe.json"),
            )
            our_kl, their_kl = (
                mean_kl(wanted, torch.cat([logits(model, ids) for ids in texts]))
                for model in (load(ours / "artifact"), load(theirs / "artifact"))
            )
            began = time.perf_counter()
            DirectConversion(recipe, HubAccess(), ours).measure()
            gate = time.perf_counter() - began
        peer = they["seconds"]
        figures += [
            Figure(f"{profile}: Audition, s", planned["seconds"]),
            Figure(f"{profile}: Audition with preflight, s", whole["seconds"]),
            Figure(f"{profile}: llmcompressor, s", peer),
            Figure(
                f"{profile}: llmcompressor / Audition", ratios(peer, planned["seconds"]), at_least=3
            ),
            Figure(
                f"{profile}: llmcompressor / Audition with preflight",
                ratios(peer, whole["seconds"]),
            ),
            Figure(f"{profile}: KL, Audition / llmcompressor", [our_kl / their_kl], at_most=1.05),
            Figure(f"{profile}: the quality gate, once, s", [gate]),
        ]
    decoder = decoder_for(load_model(shop.artifact, "model"), half=True)
    served = mean_kl(wanted, token_by_token(decoder, torch.cat(texts)))
    return [*figures, Figure("w8: KL through the engine, as it serves", [served], at_most=0.005)]


def scale(shop: Workshop, rounds: int) -> list[Figure]:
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
    return {"seconds": seconds, **({} if peer else json.loads(said))}
