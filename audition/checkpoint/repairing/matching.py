"""Compares a checkpoint's tensors with its architecture, and refuses all but an exact match."""

import re
from collections.abc import Callable, Iterable

from audition.base.errors import Problem, RefusedError, listed
from audition.checkpoint.reading.architecture import Architecture, TensorMismatch
from audition.checkpoint.recipe import FLOAT_DTYPES, Planned, Role

Tensors = dict[str, Planned]

# What torch.compile, FSDP and activation checkpointing insert, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.")
_MAX_PREFIX_DEPTH = 4
_UNMERGED_LORA = re.compile(r"\.(lora_(A|B|embedding)|base_layer\.)")
# Tensors that no forward pass reads: old buffers, a PPO value head, an unused pooler.
_UNUSED = re.compile(
    r"(^|\.)(v_head\.|pooler\.|(inv_freq|position_ids|masked_bias|att(n|ention)\.bias)$)"
)
_RESAVE = "Save the model again with `save_pretrained`, and upload the whole folder."


def unwrapped(
    repo: str, tensors: Tensors, count_known: Callable[[list[str]], int], notes: list[str]
) -> Tensors:
    """Undo the renaming that training wrappers do."""
    names = [_WRAPPERS.sub("", name) for name in tensors]
    prefix = _wrapper_prefix(names, count_known)
    if prefix or names != list(tensors):
        notes.append(f"Removed a training wrapper's prefix from the tensor names of {repo}.")
    names = [name.removeprefix(prefix) for name in names]
    return _once_each(repo, dict(zip(names, tensors.values(), strict=True)), len(tensors))


def with_model_names(
    repo: str, tensors: Iterable[tuple[str, Planned]], architecture: Architecture
) -> Tensors:
    """Record each tensor's name in the model, and fill in a missing base prefix."""
    renamed: Tensors = {}
    tensors = list(tensors)
    for name, tensor in tensors:
        named = with_model_name(name, tensor, architecture)
        renamed[named.name] = named
    return _once_each(repo, renamed, len(tensors))


def with_model_name(name: str, tensor: Planned, architecture: Architecture) -> Planned:
    parameter = architecture.parameter(name)
    # Only a missing base prefix is filled in. Other renamings belong to this version of
    # transformers, and vLLM expects the checkpoint's own spelling.
    name = parameter if parameter and parameter.endswith(f".{name}") else name
    update = {"name": name, "parameter": None if parameter == name else parameter}
    return tensor.model_copy(update=update)


def _once_each(repo: str, renamed: Tensors, count: int) -> Tensors:
    if len(renamed) < count:
        raise RefusedError(
            "tensor_unexpected", f"{repo} holds some tensors twice, under two names.", _RESAVE
        )
    return renamed


def spare_tensors(tensors: Tensors, architecture: Architecture) -> list[str]:
    """Return the tensors of parts that transformers never builds, other than old buffers."""
    return [name for name in architecture.spare(tensors) if not _UNUSED.search(name)]


def matched(repo: str, tensors: Tensors, architecture: Architecture, role: Role) -> Tensors:
    """Return the tensors that the model reads. Refuses anything short of an exact match."""
    adapters = list(filter(_UNMERGED_LORA.search, tensors))
    if adapters:
        raise RefusedError(
            "unmerged_lora",
            f"{repo} was saved with its LoRA layers unmerged ({listed(adapters, 2)}), and loading "
            "it would lose the fine-tune.",
            "Call `merge_and_unload()` before saving, or upload the adapter alone.",
        )
    tensors = {
        name: tensor
        for name, tensor in tensors.items()
        if architecture.parameter(name)
        or not (_UNUSED.search(name) or (role == "reward" and name.startswith("lm_head.")))
    }
    quantized = {name for name, tensor in tensors.items() if tensor.quantize or tensor.repack}
    mismatch = architecture.mismatch({name: t.shape for name, t in tensors.items()}, quantized)
    problems = [*_problems(repo, mismatch, architecture, role), *_integers(repo, tensors)]
    if problems:
        raise RefusedError.of(problems)
    return tensors


def _wrapper_prefix(names: list[str], count_known: Callable[[list[str]], int]) -> str:
    """Return the prefix whose removal lets the most names find a parameter."""
    parts = next(iter(names), "").split(".")
    prefixes = ["".join(f"{p}." for p in parts[:depth]) for depth in range(_MAX_PREFIX_DEPTH + 1)]
    sample = names[:: max(1, len(names) // 200)]
    return max(prefixes, key=lambda prefix: count_known([n.removeprefix(prefix) for n in sample]))


def _problems(
    repo: str, mismatch: TensorMismatch, architecture: Architecture, role: Role
) -> Iterable[Problem]:
    heads = [name for name in mismatch.missing if re.match(r"(score|(pre_)?classifier)\.", name)]
    if role == "reward" and heads:
        yield Problem(
            "not_a_reward_model",
            f"{repo} has no classifier head ({listed(heads)}), so its scores would be random.",
            "Choose a trained sequence classifier, or leave `reward_repo` out.",
        )
    elif mismatch.missing == [architecture.head]:
        yield Problem(
            "tensor_missing",
            f"{repo} has no {architecture.head}, and its config does not tie it to the embeddings.",
            "Save the model with its head, or set tie_word_embeddings if it was trained tied.",
        )
    elif mismatch.missing:
        yield Problem(
            "tensor_missing",
            f"{repo} lacks tensors that its config calls for: {listed(mismatch.missing)}.",
            _RESAVE,
        )
    if mismatch.unexpected:
        yield Problem(
            "tensor_unexpected",
            f"{repo} has tensors that its config has no place for: {listed(mismatch.unexpected)}.",
            "Check that config.json belongs to these weights, above all its number of layers.",
        )
    if mismatch.misshapen:
        shapes = (f"{n} is {list(a)}, not {list(b)}" for n, (a, b) in mismatch.misshapen.items())
        yield Problem(
            "tensor_shape",
            f"{repo} has tensors whose shape disagrees with its config: {listed(shapes, 4)}.",
            "Check that config.json belongs to these weights, above all its sizes and vocab_size.",
        )


def _integers(repo: str, tensors: Tensors) -> Iterable[Problem]:
    odd = [
        t for t in tensors.values() if t.name.endswith(".weight") and t.dtype not in FLOAT_DTYPES
    ]
    if odd:
        yield Problem(
            "unsupported_quantization",
            f"{repo} stores {odd[0].name} as {odd[0].dtype}, and its config does not say how.",
            "Submit the unquantized model.",
        )
