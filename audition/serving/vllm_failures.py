"""Reads the cause of vLLM's failure from what it prints."""

import re
from collections.abc import Sequence

from audition.base.errors import AuditionError, PermanentError, PlatformError

_MAX_LINE = 600
# pydantic only counts a config's errors after the exception's name, and gives each on a later line.
_ERROR_LINE = re.compile(
    r"\b\w*(?:Error|Exception): (?!\d+ validation errors? for ).*|\berror: .*"
    r"|(?<= )(?:Value error|Assertion failed), .*"
)
# Its warnings quote errors too: those that it has got over, and those that might come.
_HARMLESS = re.compile(r"\b(?:DEBUG|INFO|WARNING) \d\d-\d\d ")
_NO_MEMORY = re.compile(
    r"out of memory|No available memory|Free memory on device|available KV cache memory"
    r"|exceeds available Mamba cache",
    re.I,
)
# In turn: from its own list, from its older transformers, and from running transformers' code.
_UNSUPPORTED = re.compile(
    r"Model architectures? .*?(?:are not supported for now|is not supported (?:in-tree )?anymore)"
    r"|model type `\S+` but Transformers does not recognize this architecture"
    r"|Layer \S+ (?:does not dispatch|dispatches attention) [^.]*"
    r"|Argument \w+ not found in the forward method"
    r"|Transformers modeling backend (?:requires|does not support) .*"
)


def error_in(line: str) -> str | None:
    """Return the error that a line of vLLM's output states, if any."""
    found = _ERROR_LINE.search(line)
    return found[0][:_MAX_LINE] if found and not _HARMLESS.search(line) else None


def cause_among(errors: Sequence[str]) -> str:
    """Choose the cause. The errors after it are each parent process giving up."""
    known = (e for e in errors if _NO_MEMORY.search(e) or _UNSUPPORTED.search(e))
    return next(known, None) or next(iter(errors), "It printed no error.")


def failed_start(said: str) -> AuditionError:
    """Turn vLLM's last words into the reason that the service cannot start."""
    if _NO_MEMORY.search(said):
        return PlatformError(
            "out_of_memory",
            f"The model does not fit its GPUs. {said}",
            "The operator should check the class's memory_gb against its cards. Meanwhile, "
            "resubmit with a larger `gpu_class` or `gpu_count`.",
        )
    if unsupported := _UNSUPPORTED.search(said):
        reason = unsupported[0]
        return PermanentError(
            "unsupported_architecture",
            "vLLM can run this architecture neither with its own code nor through transformers: "
            f"{reason}.",
            "Submit a model of another architecture, or ask the operator for a newer vLLM or for "
            "`engine: torch`.",
        )
    return PermanentError(
        "model_load_failed",
        f"The service could not load its model. {said}",
        "Read vLLM's last lines in `audition logs`. It loads a few architectures only with "
        "`quantization: none`.",
    )
