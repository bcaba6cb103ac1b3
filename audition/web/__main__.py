"""Runs the gateway: `python -m audition.web [--host ADDRESS] [--port N]`."""

import argparse
import gc
import logging
import os
import socket
import sys

import uvicorn

from audition.base.errors import AuditionError
from audition.base.home import Home
from audition.base.processes import LOOPBACK, allow_many_open_files, is_in_a_pod
from audition.base.redaction import redact_logs
from audition.embedded.service_watch import ServiceWatch
from audition.prefect_api import PrefectApi
from audition.registry import Database, Registry
from audition.web.app import create_app
from audition.web.gateway import Gateway
from audition.web.refusing import RefusingProtocol


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m audition.web",
        description="Serve the gateway for PREFECT_API_URL and AUDITION_DATABASE_URL.",
    )
    parser.add_argument("--host", default=LOOPBACK, help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument("--fd", type=int, help="a listening socket, in place of those two")
    arguments = parser.parse_args()
    if not (api_url := os.environ.get("PREFECT_API_URL")):
        parser.error("set PREFECT_API_URL to `prefect_api_url` from `audition up --json`")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    redact_logs()
    allow_many_open_files()  # Each open chat has two sockets.
    home = Home.locate()
    api = PrefectApi(api_url)
    try:
        gateway = Gateway(home, Registry(Database.of(home)), api)
    except AuditionError as error:
        sys.exit(str(error))
    if is_in_a_pod():  # Elsewhere a supervisor watches the services, or they are out of reach.
        ServiceWatch(gateway.registry, lambda: api).start()
    config = uvicorn.Config(
        create_app(gateway),
        host=arguments.host,
        port=arguments.port,
        log_level="warning",
        server_header=False,
        http=RefusingProtocol,
        # uvloop accepts one connection in each turn, so under load a probe would wait for seconds.
        loop="asyncio",
        ws="none",
        timeout_graceful_shutdown=20 if arguments.fd is None else 2,
    )
    # Collections took a fifth of a busy gateway's time, mostly on what lives as long as it does.
    gc.freeze()
    gc.set_threshold(20_000)
    inherited = None if arguments.fd is None else [socket.socket(fileno=arguments.fd)]
    uvicorn.Server(config).run(inherited)


if __name__ == "__main__":
    main()
