"""The private names of transformers that this package needs, since no public call does their job.

transformers is pinned to one minor version, and a test fails when one of these names moves.
"""

from typing import Any

from transformers import PreTrainedConfig


def decode_special_floats(settings: dict[str, Any]) -> Any:
    """Copy a config, with `{"__float__": "Infinity"}` decoded as `from_pretrained` decodes it."""
    return PreTrainedConfig._decode_special_floats(settings)


def ignored_tensor_patterns(model: Any) -> list[str]:
    """Return the patterns of the tensors that loading this model skips without a warning."""
    return list(model._keys_to_ignore_on_load_unexpected or ())


def block_class_names(model: Any) -> set[str]:
    """Return the names of the classes whose modules are a model's blocks."""
    return set(model._no_split_modules or ())


def keeps_a_state(model: Any) -> bool:
    """Tell whether a model carries a recurrent state from each token to the next."""
    return bool(model._is_stateful)


def initialize_again(model: Any) -> None:
    """Run a model's weight initialization on every module, as loading does."""
    for module in model.modules():
        module._is_hf_initialized = False
    model.initialize_weights()
