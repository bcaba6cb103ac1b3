"""Estimates how much disk and memory a submission will take, from its metadata."""

from collections.abc import Mapping

from audition.checkpoint.checking.inspection import Inspection
from audition.checkpoint.checking.placement import Footprint
from audition.checkpoint.recipe import DTYPE_BYTES, FLOAT_DTYPES, Recipe, Role
from audition.records import Estimate
from audition.submission import GenerationParams

# What a service takes before it loads a model: Python, torch and transformers.
_RUNTIME_BYTES = 500_000_000
_WIDTHS = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}


def estimate(
    inspections: Mapping[Role, Inspection], recipes: Mapping[Role, Recipe], params: GenerationParams
) -> Estimate:
    values = sum(
        each.parameter_count + _tokens(params) * each.cached_values_per_token
        for each in inspections.values()
    )
    return Estimate(
        download_bytes=sum(recipe.download_bytes for recipe in recipes.values()),
        stored_bytes=sum(recipe.stored_bytes for recipe in recipes.values()),
        serving_bytes=_RUNTIME_BYTES + 4 * values,  # The CPU engine computes in float32.
    )


def footprint(
    inspections: Mapping[Role, Inspection], recipes: Mapping[Role, Recipe], params: GenerationParams
) -> Footprint:
    model, reward_bytes = inspections["model"], 0
    if reward := inspections.get("reward"):
        # It runs in its checkpoint's own type, which may be float32.
        cache = 4 * _tokens(params) * reward.cached_values_per_token
        reward_bytes = reward.parameter_count * _loaded_width(recipes["reward"]) + cache
    return Footprint(
        weight_bytes=_bytes_on_gpu(recipes["model"]),
        cache_bytes_per_request=2 * _tokens(params) * model.cached_values_per_token,
        reward_bytes=reward_bytes,
        stored_bytes=sum(recipe.stored_bytes for recipe in recipes.values()),
        heads=model.heads[0],
        cache_heads=model.heads[1],
        input_widths=model.input_widths,
        group_size=_group_size(recipes["model"]),
    )


def _tokens(params: GenerationParams) -> int:
    """Count the most tokens that one request holds. Its candidates share the prompt."""
    return params.input_tokens + params.best_of * (params.thinking_tokens + params.output_tokens)


def _bytes_on_gpu(recipe: Recipe) -> int:
    """Count the weights' bytes in vLLM, which holds whatever is not quantized in 16 bits."""
    return sum(
        2 * tensor.count
        if tensor.dtype in FLOAT_DTYPES and not (tensor.quantize or tensor.repack)
        else recipe.scheme.stored_bytes(tensor)
        for tensor in recipe.tensors
    )


def _loaded_width(recipe: Recipe) -> int:
    """Return the bytes of one weight in transformers, which unpacks a quantized reward model.

    It loads in the config's type or, if that names none, in one of the tensors'.
    """
    named = recipe.config.get("dtype") or recipe.config.get("torch_dtype")
    stored = (DTYPE_BYTES[t.dtype] for t in recipe.tensors if t.dtype in FLOAT_DTYPES)
    return _WIDTHS.get(str(named)) or max(stored, default=4)


def _group_size(recipe: Recipe) -> int:
    """Return the most inputs that share a scale, in a group or in a block."""
    settings = recipe.quantization_config or {}
    sizes = list(settings.get("weight_block_size") or ())
    for group in (settings.get("config_groups") or {}).values():
        weights = group.get("weights") or {}
        sizes += [weights.get("group_size"), *(weights.get("block_structure") or ())]
    return max((size for size in sizes if isinstance(size, int) and size > 0), default=1)
