"""The pages that hold a conversation: the arena, a model's chat, and a comparison."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

from audition.operations.chatting import Comparison, compared_ids
from audition.web.access import DevelopersContext, Owned, Voter
from audition.web.disclosure import disclosed
from audition.web.gateway import Gateway, TheGateway
from audition.web.rendering import page

router = APIRouter()


@router.get("/arena")
async def arena(request: Request, gateway: TheGateway, caller: Voter) -> HTMLResponse:
    return await _chat_page(request, gateway, "arena")


@router.get("/submissions/{submission_id}/chat")
async def chat(
    request: Request, gateway: TheGateway, context: DevelopersContext, record: Owned
) -> HTMLResponse:
    return await _chat_page(request, gateway, "chat", records=[disclosed(record, context)])


@router.get("/compare")
async def compare(
    request: Request,
    gateway: TheGateway,
    context: DevelopersContext,
    ids: Annotated[list[str], Query(default_factory=list)],
) -> HTMLResponse:
    own = await run_in_threadpool(compared_ids, context, Comparison(submission_ids=ids))
    found = await run_in_threadpool(context.registry.records.among, own)
    records = disclosed([found[each] for each in own], context)
    return await _chat_page(request, gateway, "compare", records=records)


async def _chat_page(request: Request, gateway: Gateway, name: str, **values: Any) -> HTMLResponse:
    limits = await gateway.limits.get()
    return page(request, name, max_body_bytes=limits.max_body_bytes, **values)
