"""Serves the deployments of prefect.yaml on this machine: `python -m audition.embedded.runner`."""

import argparse
import asyncio
import os
from pathlib import Path

from prefect.context import AsyncClientContext, SyncClientContext
from prefect.runner import Runner

from audition.base.home import Home
from audition.base.polling import wait_until
from audition.base.redaction import redact_logs
from audition.embedded.background import StackProcesses
from audition.embedded.environment import external_api_url
from audition.embedded.forking import fork_flow_runs
from audition.embedded.hosting import keep_claim
from audition.embedded.inspecting import inspect_for_commands
from audition.prefect_api import PrefectApi
from audition.setup.local import declared_deployments, save_default_blocks, with_saved_schedules
from audition.setup.missed_runs import skip_missed_runs
from audition.tasks.outages import outlast_outages


def poll_seconds() -> float:
    """Return the pause between two looks for new runs."""
    if os.environ.get("PREFECT_API_KEY"):  # Prefect Cloud limits the requests in a minute.
        return 3
    # The home's own server holds each poll until there is news.
    return 0.02 if external_api_url(StackProcesses(Home.locate()).server.url) is None else 0.5


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--begin-file", type=Path, required=True, help="use the server once it is")
    parser.add_argument("--ready-file", type=Path, required=True)
    parser.add_argument("--cold", action="store_true", help="no run of this home is still alive")
    arguments = parser.parse_args()

    redact_logs()
    keep_claim("runner")
    if fork_flow_runs():
        inspect_for_commands(Home.locate())
    declared = declared_deployments()
    wait_until(arguments.begin_file.exists, every=0.05)
    with SyncClientContext.get_or_create():  # One client, since each loads the certificates.
        save_default_blocks()
        deployments = list(map(with_saved_schedules, declared))
    # No limit of its own: the deployments have theirs.
    runner = Runner("audition", query_seconds=poll_seconds(), limit=None, pause_on_shutdown=False)
    api = PrefectApi(os.environ["PREFECT_API_URL"])

    async def serve() -> None:
        async with AsyncClientContext.get_or_create():
            ids = [str(await runner.aadd_deployment(deployment)) for deployment in deployments]
        if arguments.cold:
            api.crash_active_runs(ids, "The stack stopped.")
        # Only now: a server that cannot be used must fail the start.
        outlast_outages()
        skip_missed_runs()
        arguments.ready_file.touch()
        await runner.start()

    asyncio.run(serve())


if __name__ == "__main__":
    main()
