import asyncio

from audition.embedded import run_polling

POLL, CREATE = "/api/deployments/get_scheduled_flow_runs", "/api/deployments/1/create_flow_run"


def test_a_poll_waits_for_a_new_run_and_misses_none_made_between_polls(monkeypatch):
    monkeypatch.setattr(run_polling, "HOLD_SECONDS", 3600)
    served = []

    async def prefect(scope, receive, send):
        served.append((scope["path"], (await receive())["body"]))

    async def receive():
        return {"body": b"{}"}

    async def scenario():
        app = run_polling.HeldPolls(prefect)
        poll = asyncio.create_task(app({"path": POLL}, receive, None))
        await asyncio.wait([poll], timeout=0.05)
        assert served == []
        await app({"path": CREATE}, receive, None)
        await asyncio.wait_for(poll, 30)
        await app({"path": CREATE}, receive, None)
        await asyncio.wait_for(app({"path": POLL}, receive, None), 30)

    asyncio.run(scenario())
    assert served == [(path, b"{}") for path in (CREATE, POLL, CREATE, POLL)]
