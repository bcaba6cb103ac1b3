"""Routes that FastAPI describes, but whose arguments it does not work out for each request.

That would be a fifth of what a chat costs the gateway. An endpoint takes the request and its
path's parts as text, and must call `chat_caller` itself: no dependency is run.
"""

from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from audition.web.access import BEARER


class _ChatRoute(APIRoute):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.app = self._serve

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        answer: BaseModel | Response = await self.endpoint(request, **scope["path_params"])
        if isinstance(answer, BaseModel):
            answer = Response(to_json(answer), media_type="application/json")
        await answer(scope, receive, send)


def chat_router(error: dict[str, Any]) -> APIRouter:
    """Make a router, whose routes go into the app's own list. `error` describes their errors."""
    return APIRouter(
        route_class=_ChatRoute,
        dependencies=[Depends(BEARER)],
        responses={"default": error},
        generate_unique_id_function=lambda route: route.name,
    )
