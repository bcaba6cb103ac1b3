"""Calls a service's routes over HTTP."""

from contextlib import AbstractContextManager

import httpx
from pydantic import TypeAdapter

from audition.base.errors import Failure, TransientError, summary
from audition.prompting.chat import ChatRequest, Reply
from audition.serving.spec import BACKGROUND, PRIORITY_HEADER, SUBMISSION_HEADER


class ServiceCaller(AbstractContextManager["ServiceCaller"]):
    def __init__(self, endpoint: str, submission_id: str) -> None:
        self._submission_id = submission_id
        headers = {SUBMISSION_HEADER: submission_id}
        # A proxy named in the environment could reach neither loopback nor a cluster's own names.
        # uvicorn drops a connection that has been idle for 5 s; reusing one just then would fail.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
        self._http = httpx.Client(
            base_url=endpoint, headers=headers, trust_env=False, limits=limits
        )

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def is_ready(self, timeout: float = 2) -> bool:
        try:
            return self._http.get("/ready", timeout=timeout).status_code == 200
        except httpx.HTTPError:
            return False

    def users(self) -> tuple[int, int]:
        """Count users' requests under way, and since the service started. Zeros if it is down."""
        try:
            state = self._http.get("/ready", timeout=5).json()
            return state["users"], state["users_served"]
        except (httpx.HTTPError, ValueError, LookupError, TypeError):
            return 0, 0

    def chat(self, request: ChatRequest, timeout: float, *, background: bool = False) -> Reply:
        """Ask for a reply. A `background` request is refused whenever users need its place."""
        headers = {PRIORITY_HEADER: BACKGROUND} if background else {}
        try:
            response = self._http.post(
                "/chat", json=request.model_dump(), headers=headers, timeout=timeout
            )
            if response.status_code == 200:
                return Reply.model_validate_json(response.content)
            failure = TypeAdapter(Failure).validate_python(response.json()["error"])
        except httpx.ReadTimeout:
            raise TransientError(
                "chat_timeout",
                f"{self._submission_id} did not answer within {timeout:g} s.",
                "Try again when it is less busy, or resubmit with a lower best_of.",
            ) from None
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            raise TransientError(
                "service_unreachable",
                f"The service of {self._submission_id} does not answer ({summary(error, 120)}).",
                "Run `audition up`, which brings local services back. A service on Kubernetes "
                "answers only inside its cluster.",
            ) from None
        raise failure.exception()
