"""The client protocol: how an operation is called, wherever it runs."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from audition.operations.context import Context

P = ParamSpec("P")
R = TypeVar("R")


class Backend(Protocol):
    """Runs operations. A `Context` does so in this process, and a `GatewayBackend` over HTTP."""

    @property
    def prefect_url(self) -> str | None: ...

    @property
    def gateway_url(self) -> str | None: ...

    @property
    def poll_seconds(self) -> float:
        """How long to pause between two looks at something that is being waited for."""

    def call(
        self, operation: Callable[Concatenate[Context, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
