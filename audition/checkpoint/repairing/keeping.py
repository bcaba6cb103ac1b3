"""Plans the artifact of a checkpoint that arrives quantized, so that nothing of it is lost."""

from collections.abc import Collection, Mapping
from typing import Any, assert_never

from audition.base.errors import RefusedError
from audition.checkpoint.reading.architecture import Architecture
from audition.checkpoint.reading.prequantized import Method, refuse_undeclared, unsupported
from audition.checkpoint.recipe import Planned
from audition.checkpoint.repairing import compressed, fp8, repacking
from audition.checkpoint.repairing.layout import stored_names
from audition.checkpoint.repairing.matching import Tensors, matched
from audition.checkpoint.repairing.planning import WeightPlan


def keep_quantization(plan: WeightPlan, method: Method, settings: Mapping[str, Any]) -> None:
    match method:
        case "compressed-tensors":
            _pass_through(plan, settings)
        case "fp8":
            _keep_fp8(plan, settings)
        case "gptq":
            _repack(plan, repacking.gptq_format(plan.repo, settings))
        case "awq":
            _repack(plan, repacking.awq_format(plan.repo, settings))
        case _:
            assert_never(method)
    _check_experts_load(plan)


def _pass_through(plan: WeightPlan, settings: Mapping[str, Any]) -> None:
    config = compressed.read_config(plan.repo, settings, plan.tensors)
    view = compressed.unpacked_view(plan.repo, plan.tensors, config, plan.architecture)
    view = matched(plan.repo, view, plan.architecture, plan.role)
    quantized = [name for name, tensor in view.items() if tensor.quantize]
    plan.quantized_count = sum(view[name].count for name in quantized)
    stored = plan.quantization_config = {**settings, "quant_method": "compressed-tensors"}
    # Older releases wrote "frozen", from which transformers would round the weights again.
    if compressed.holds_compressed_weights(plan.tensors):
        stored["quantization_status"] = "compressed"
    # The config may spell layers as they were named under a wrapper, or in a multimodal model.
    plain = _plain_layers(plan.architecture, view, quantized)
    if unnamed := [name for name in quantized if not config.scheme_of(name.rpartition(".")[0])]:
        groups = settings["config_groups"]
        if len(groups) > 1:
            raise unsupported(plan.repo, f"compressed-tensors whose groups leave out {unnamed[0]}")
        stored["config_groups"] = {n: {**g, "targets": ["Linear"]} for n, g in groups.items()}
        stored["ignore"] = plain
    elif overlooked := [module for module in plain if config.quantizes(module)]:
        stored["ignore"] = [*(settings.get("ignore") or ()), *overlooked]
    plan.notes.append(f"{plan.repo} is in compressed-tensors already, and is stored as it is.")


def _keep_fp8(plan: WeightPlan, settings: Mapping[str, Any]) -> None:
    refuse_undeclared(plan.repo, plan.tensors)
    rest, scales, source = fp8.split_scales(plan.repo, plan.tensors, settings)
    as_plain = {"dtype": "F32", "quantize": True}
    view = rest | {name: rest[name].model_copy(update=as_plain) for name in scales}
    quantized, config = _declared(plan, "FP8", view, scales)
    plan.tensors |= {name: rest[name] for name in quantized}
    # transformers cannot load experts in blocks from compressed-tensors. It and vLLM load this.
    if source.strategy == "block" and any(map(compressed.is_expert, quantized)):
        plan.quantization_config = source.native_config(config["ignore"])
        for (scale,) in (scales[name] for name in quantized):
            name = f"{scale.name}_inv"
            plan.tensors[name] = plan.tensors.pop(scale.name).model_copy(update={"name": name})
    else:
        widths = [rest[name].shape[1] for name in quantized]
        plan.quantization_config = source.compressed_config(widths, config["ignore"])
    plan.notes.append(f"{plan.repo} is FP8 by {source.strategy}; it is stored without loss.")


def _repack(plan: WeightPlan, source: repacking.IntegerFormat) -> None:
    view, zero_points = repacking.join_layers(plan.repo, plan.tensors, source, plan.architecture)
    plan.scheme = source.scheme
    _, config = _declared(plan, source.name, view, zero_points)
    for group in config["config_groups"].values():
        group["weights"]["symmetric"] = source.symmetric
    plan.notes.append(
        f"{plan.repo} is {plan.scheme.bits}-bit {source.name}; it is repacked without loss."
    )


def _declared(
    plan: WeightPlan, method: str, view: Tensors, companions: Mapping[str, list[Planned]]
) -> tuple[list[str], dict[str, Any]]:
    """Plan the tensors, each quantized weight with its companions: scales or zero points.

    Returns the names of the quantized weights, and the plan's quantization config.
    """
    if not companions:
        refuse_undeclared(plan.repo, plan.tensors)
        raise RefusedError(
            "unsupported_quantization",
            f"{plan.repo} says that it is quantized with {method}, and has no such layer.",
            "If its weights were restored to full precision, remove the quantization settings "
            "from config.json and the files beside it. Otherwise submit the unquantized model.",
        )
    linear = set(plan.architecture.linear_weights)
    for name in companions:
        if (parameter := plan.architecture.parameter(name)) and parameter not in linear:
            raise unsupported(plan.repo, f"{method} in a router or an embedding ({name})")
    plan.tensors = matched(plan.repo, view, plan.architecture, plan.role)
    quantized = [name for name in plan.tensors if name in companions]
    plan.declare([plan.tensors[name] for name in quantized])
    plan.tensors |= {part.name: part for name in quantized for part in companions[name]}
    assert plan.quantization_config
    return quantized, plan.quantization_config


def _plain_layers(
    architecture: Architecture, tensors: Tensors, quantized: Collection[str]
) -> list[str]:
    """List the unquantized layers under transformers' and vLLM's names, with the routers."""
    skipped = {*quantized, *map(architecture.parameter, quantized)}
    matrices = (
        name
        for name, tensor in tensors.items()
        if len(tensor.shape) == 2
        and name.endswith(".weight")
        and not architecture.is_transposed(tensor.parameter or name)
    )
    names = dict.fromkeys((*architecture.linear_weights, *matrices))
    return [name.removesuffix(".weight") for name in names if name not in skipped]


def _check_experts_load(plan: WeightPlan) -> None:
    assert plan.quantization_config
    settings, kind = plan.quantization_config, plan.config["model_type"]
    names = {name for tensor in plan.tensors.values() for name in stored_names(tensor)}
    is_native = settings["quant_method"] == "fp8"
    loads = is_native or compressed.CompressedConfig(settings).loads_in_transformers(names)
    # Llama 4's experts load one by one only while they are packed.
    if kind.startswith("llama4") and (is_native or "source_format" in settings or not loads):
        raise unsupported(plan.repo, f"a scheme that transformers cannot load for {kind}")
    if not loads:
        plan.notes.append(
            f"Audition serves {plan.repo}'s artifact, but plain transformers cannot load experts "
            "that are quantized in this way."
        )
