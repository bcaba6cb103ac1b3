"""Where services and conversions run."""

from audition.runtime.local import LocalJobs, LocalRuntime
from audition.runtime.protocol import Jobs, Runtime, Trouble

__all__ = ["Jobs", "LocalJobs", "LocalRuntime", "Runtime", "Trouble"]
