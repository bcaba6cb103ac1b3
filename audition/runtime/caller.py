"""Calls one service's routes over HTTP, from a thread."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import httpx
from pydantic import TypeAdapter

from audition.base.errors import AuditionError, Failure, TransientError
from audition.prompting.chat import ChatRequest, Reply
from audition.serving.spec import BACKGROUND, BATTLE, PRIORITY_HEADER, SUBMISSION_HEADER

# uvicorn drops a connection that has been idle for 5 s, and reusing one just then would fail.
IDLE_SECONDS = 2
# Each service bounds its own queue.
_LIMITS = httpx.Limits(
    max_connections=None, max_keepalive_connections=64, keepalive_expiry=IDLE_SECONDS
)


class ServiceCaller(AbstractContextManager["ServiceCaller"]):
    def __init__(self, endpoint: str, submission_id: str, *, keeps_prompts: bool = True) -> None:
        self._submission_id = submission_id
        headers = {SUBMISSION_HEADER: submission_id}
        if not keeps_prompts:
            headers["Cache-Control"] = "no-store"
        # A proxy named in the environment could reach neither loopback nor a cluster's own names.
        self._http = httpx.Client(
            base_url=endpoint, headers=headers, trust_env=False, limits=_LIMITS
        )

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def is_ready(self, timeout: float = 2) -> bool:
        try:
            return self._http.get("/ready", timeout=timeout).status_code == 200
        except httpx.HTTPError:
            return False

    def is_ready_or_refuses(self) -> bool:
        """As `is_ready`, but raise the reason if the service has loaded and cannot serve this."""
        with suppress(TransientError), explained(self._submission_id, 2):
            response = self._http.get("/ready", timeout=2)
            if response.status_code in (422, 500):
                _reply(response)
            return response.is_success
        return False

    def users(self) -> tuple[int, int]:
        """Count users' requests under way, and since the service started. Zeros if it is down."""
        try:
            state = self._http.get("/ready", timeout=5).json()
            return state["users"], state["users_served"]
        except (httpx.HTTPError, ValueError, LookupError, TypeError):
            return 0, 0

    def chat(
        self,
        request: ChatRequest,
        timeout: float,
        *,
        background: bool = False,
        battle: bool = False,
    ) -> Reply:
        """Ask for a reply. A `background` request is refused whenever users need its place."""
        headers = {PRIORITY_HEADER: BACKGROUND} if background else marked(battle)
        with explained(self._submission_id, timeout):
            body = request.model_dump()
            return _reply(self._http.post("/chat", json=body, headers=headers, timeout=timeout))


def marked(battle: bool) -> dict[str, str]:
    """Parking tells a battle, which any model could have had, from a chat with this one."""
    return {PRIORITY_HEADER: BATTLE} if battle else {}


def _reply(response: httpx.Response) -> Reply:
    """Read a chat's reply, or raise the error that the service answered with."""
    if response.is_success:
        return Reply.model_validate_json(response.content)
    raise error_in(response.json())


def error_in(document: dict[str, object]) -> AuditionError:
    return TypeAdapter(Failure).validate_python(document["error"]).exception()


@contextmanager
def explained(name: str, timeout: float) -> Iterator[None]:
    """Give a code and a fix to a chat that timed out, or got no answer of a service's."""
    try:
        yield
    except (httpx.ReadTimeout, TimeoutError):
        raise TransientError(
            "chat_timeout",
            f"{name} did not answer within {timeout:g} s.",
            "Try again when it is less busy, or resubmit with a lower best_of.",
        ) from None
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        raise unreachable(name, type(error).__name__) from None


def unreachable(name: str, reason: str) -> TransientError:
    return TransientError(
        "service_unreachable",
        f"The service of {name} does not answer ({reason}).",
        "After `audition down`, run `audition up`. Otherwise try again shortly, or redeploy it. A "
        "service on Kubernetes answers only inside its cluster.",
    )
