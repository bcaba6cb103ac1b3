"""The verb that asks a deployed model for a reply."""

from audition.operations.context import Context
from audition.prompting.chat import ChatRequest, Reply


def chat(context: Context, submission_id: str, request: ChatRequest, timeout: float) -> Reply:
    """Get a reply, with the candidates that it was ranked above."""
    from audition.runtime.caller import ServiceCaller

    endpoint = context.record(submission_id).require_endpoint()
    with ServiceCaller(endpoint, submission_id) as service:
        return service.chat(request, timeout)
