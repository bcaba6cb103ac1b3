"""Reads the bodies of requests, and describes them for OpenAPI.

Routes parse their own, rather than FastAPI, so that a key is checked before anything is read, and
so that mistakes get the same codes and fixes as at the command line.
"""

import json
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel

from audition.base.errors import RefusedError
from audition.inputs.document import MAX_CHAT_VALUES, MAX_DEPTH, MAX_VALUES, bounded


async def fields_of(request: Request) -> dict[str, Any]:
    """Parse the body that `Edge` has read."""
    try:
        document = json.loads(request.scope["state"]["body"].strip() or b"{}")
    except json.JSONDecodeError as error:
        raise _malformed(f"is not JSON: {error}") from None
    except (ValueError, RecursionError):
        raise _malformed("is not UTF-8, nests too deeply, or holds too long a number") from None
    if not isinstance(document, dict):
        raise _malformed("is not a JSON object")
    is_chat = "chat_history" in document or "messages" in document
    try:
        return dict(bounded(document, MAX_CHAT_VALUES if is_chat else MAX_VALUES))
    except RefusedError:  # Its words are about a file.
        limits = f"nests deeper than {MAX_DEPTH} levels, or has over {MAX_VALUES:,} values"
        raise _malformed(limits) from None


Fields = Annotated[dict[str, Any], Depends(fields_of)]


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """Describe a route's body, as its `openapi_extra`. `hoist_schemas` completes it."""
    schema = model.model_json_schema(ref_template="#/components/schemas/{model}Input")
    body = {"content": {"application/json": {"schema": schema}}, "required": "required" in schema}
    return {"requestBody": body}


def hoist_schemas(openapi: dict[str, Any]) -> dict[str, Any]:
    """Move the bodies' inner schemas to where their references point."""
    for operations in openapi["paths"].values():
        for body in filter(None, (each.get("requestBody") for each in operations.values())):
            (content,) = body["content"].values()
            inner = content["schema"].pop("$defs", {})
            openapi["components"]["schemas"] |= {f"{name}Input": s for name, s in inner.items()}
    return openapi


def _malformed(reason: str) -> RefusedError:
    return RefusedError(
        "request_malformed", f"The body {reason}.", "Send the fields that /openapi.json describes."
    )
