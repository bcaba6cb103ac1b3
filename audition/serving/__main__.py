"""Runs a chat service: `python -m audition.serving SPEC`."""

import argparse
import json
import logging
import socket
import sys
import threading
from dataclasses import asdict
from pathlib import Path

import uvicorn

from audition.errors import AuditionError, PermanentError, summary
from audition.processes import LOOPBACK
from audition.serving.app import ChatApp
from audition.serving.spec import ServiceSpec

logger = logging.getLogger("audition.serving")


def main() -> int:
    parser = argparse.ArgumentParser(description="Serve one submission.")
    parser.add_argument("spec", type=Path, help="the service spec, as JSON")
    parser.add_argument("--host", default=LOOPBACK)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--fd", type=int, help="serve on this inherited socket instead")
    parser.add_argument("--error-file", type=Path, help="where to say why loading failed")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    spec = ServiceSpec.model_validate_json(arguments.spec.read_bytes())
    app = ChatApp(spec)
    config = uvicorn.Config(
        app.asgi, arguments.host, arguments.port, access_log=False, timeout_graceful_shutdown=5
    )
    server = uvicorn.Server(config)

    def load() -> None:
        try:
            from audition.serving.responder import Responder

            app.replier = Responder(spec)
            logger.info("%s is ready", spec.submission_id)
        except Exception as error:
            logger.exception("Loading failed")
            if arguments.error_file:
                arguments.error_file.write_text(json.dumps(asdict(_explained(error).failure)))
            server.should_exit = True

    # Beside the server, so that /health answers while a large model loads.
    threading.Thread(target=load, name="load", daemon=True).start()
    server.run(None if arguments.fd is None else [socket.socket(fileno=arguments.fd)])
    return 0 if app.replier else 1


def _explained(error: Exception) -> AuditionError:
    if isinstance(error, AuditionError):
        return error
    return PermanentError(
        "model_load_failed",
        f"The service could not load its model: {summary(error)}",
        "Check that the model loads in transformers, and that the machine has the memory that "
        "`audition check` estimates.",
    )


if __name__ == "__main__":
    sys.exit(main())
