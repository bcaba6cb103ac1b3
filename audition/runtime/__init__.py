"""Where services run."""

from audition.runtime.local import LocalRuntime
from audition.runtime.protocol import Runtime

__all__ = ["LocalRuntime", "Runtime"]
