"""Where services and conversions run."""

from audition.runtime.local import LocalRuntime
from audition.runtime.local_jobs import LocalJobs
from audition.runtime.protocol import Jobs, Runtime, ServiceFault

__all__ = ["Jobs", "LocalJobs", "LocalRuntime", "Runtime", "ServiceFault"]
