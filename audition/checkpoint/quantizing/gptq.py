"""Quantizes to 4 bits with llmcompressor's GPTQ. This is the one path that loads a whole model."""

from collections.abc import Mapping
from pathlib import Path

import torch

from audition.base.errors import AuditionError, PermanentError, summary
from audition.checkpoint.quantizing.packing import Packed, pack
from audition.checkpoint.quantizing.streaming import ParameterReader
from audition.checkpoint.quantizing.weights import SourceWeights, storage_dtype
from audition.checkpoint.reading.architecture import model_class, parse_config
from audition.checkpoint.reading.experts import PROJECTIONS, Experts
from audition.checkpoint.recipe import Planned, Recipe
from audition.prompting.vocabulary import Vocabulary


def calibrate(recipe: Recipe, paths: Mapping[str, Path], folder: Path) -> Packed:
    """Run GPTQ, and return each layer's packed weight and scales. `folder` has the tokenizer."""
    from llmcompressor.entrypoints.oneshot import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier

    assert recipe.quantization_config
    vocabulary = Vocabulary.load(folder)
    source = SourceWeights(paths, torch.device("cpu"))
    config = parse_config(recipe.config)
    with torch.device("meta"):
        empty = model_class(config, "model")(parse_config(recipe.config))
    parameters = ParameterReader(empty, recipe, source.value, torch.device("cpu"))
    stored = [name for name in empty.state_dict() if parameters.tensors(name)]
    model = type(empty).from_pretrained(
        None,
        config=config,
        state_dict={name: parameters.value(name) for name in stored},
        # Most CPUs emulate 16-bit arithmetic, at a fraction of float32's speed.
        dtype="auto" if torch.cuda.is_available() else torch.float32,
    )
    # llmcompressor reads the config again, from wherever the model says that it came from.
    origin = folder.parent / "unquantized"
    config.save_pretrained(origin)
    model.config.name_or_path = str(origin)
    model.name_or_path = ""  # Or it asks the Hub for the multi-token prediction layers of "None".
    samples = [
        {
            "input_ids": torch.tensor([ids]),
            "attention_mask": torch.ones(1, len(ids), dtype=torch.long),
        }
        for text in recipe.calibration
        if (ids := vocabulary.opened(vocabulary.encode(text))[: recipe.calibration_tokens])
    ]
    weights = recipe.quantization_config["config_groups"]["group_0"]["weights"]
    modifier = GPTQModifier(
        config_groups={"group_0": {"targets": ["Linear"], "weights": weights}},
        ignore=recipe.quantization_config["ignore"],
        # Columns are taken in activation order, but groups stay in place, as vLLM needs.
        actorder="static",
    )
    try:
        oneshot(
            model=model,
            processor=vocabulary.tokenizer,
            dataset=torch.utils.data.DataLoader(samples, batch_size=None),  # type: ignore[arg-type]
            recipe=modifier,
        )
    except (AuditionError, OSError):
        raise
    except Exception as error:
        raise PermanentError(
            "cannot_quantize",
            f"llmcompressor could not calibrate this model: {summary(error)}",
            "Use `w4` or `w8`, which need no calibration.",
        ) from error
    packed = {}
    for tensor in recipe.tensors:
        if tensor.quantize:
            layer = model.get_submodule(_module(tensor, parameters.experts))
            weight, scales = layer.weight.detach().cpu(), layer.weight_scale.detach().cpu()
            packed[tensor.name] = (
                pack(weight, scales, recipe.scheme.bits),
                scales.to(storage_dtype(tensor)),
            )
    return packed


def _module(tensor: Planned, experts: Experts) -> str:
    """Name the Linear layer that was calibrated. llmcompressor makes one of each expert's slice."""
    if each := experts.slice(tensor.name):
        module, _, stack = each.stack.parameter.rpartition(".")
        return f"{module}.{each.expert}.{PROJECTIONS[stack][each.part]}"
    return tensor.loads_as.removesuffix(".weight")
