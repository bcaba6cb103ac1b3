"""Runs a chat service: `python -m audition.serving SPEC`."""

import argparse
import json
import logging
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn

from audition.base.errors import AuditionError, PermanentError, TransientError, explain, summary
from audition.base.gpus import require_given_gpus
from audition.base.polling import wait_until
from audition.base.processes import LOOPBACK, lasting_objects, stop_descendants
from audition.base.redaction import redact_logs
from audition.serving.app import ChatApp
from audition.serving.spec import SPEC_VARIABLE, VARIANTS_FILE, ServiceSpec
from audition.serving.variants import ServedVariants
from audition.storage.place import StorePlace

if TYPE_CHECKING:
    from audition.serving.models import LoadedModels

logger = logging.getLogger("audition.serving")

# Kubernetes keeps the last 4,096 bytes of a container's message, and a failure says it twice.
_MAX_MESSAGE_BYTES = 1500


def main() -> int:
    arguments = _arguments()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    redact_logs()
    logging.getLogger("httpx").setLevel(logging.WARNING)
    # Texts are tokenized one at a time, for which its pool of threads is only a cost.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    text = arguments.spec.read_bytes() if arguments.spec else os.environ.pop(SPEC_VARIABLE)
    spec = ServiceSpec.model_validate_json(text)
    place = StorePlace.at(spec.variants_uri, spec.store)
    app = ChatApp(spec, ServedVariants(partial(place.read, VARIANTS_FILE)))
    config = uvicorn.Config(
        app.asgi,
        arguments.host,
        arguments.port,
        http="h11",  # httptools, which it would prefer, sets no limit on headers.
        access_log=False,
        timeout_graceful_shutdown=5,
    )
    server, failed = uvicorn.Server(config), threading.Event()

    def load_and_watch() -> None:
        try:
            # On a thread that then ends. Its OpenMP team, even idle, would slow the engine's.
            with ThreadPoolExecutor(1, "load") as loader:
                models = loader.submit(_loaded, spec, arguments.work, arguments.cores_lock).result()
            app.models = models
            _raise_when_dead(models)
        except AuditionError as error:
            if not server.should_exit:
                logger.exception("The service stops")
                _report(error, arguments.error_file)
                failed.set()
                server.should_exit = True

    # uvicorn raises the signal again once it has stopped, which by default skips all clean-up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # Beside the server, so that /health answers while a large model loads.
    threading.Thread(target=load_and_watch, name="watch", daemon=True).start()
    try:
        server.run(None if arguments.fd is None else [socket.socket(fileno=arguments.fd)])
    except (SystemExit, KeyboardInterrupt):
        if not server.started:
            raise
    finally:
        stop_descendants()
    return int(failed.is_set())


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Serve the submissions of one model.")
    parser.add_argument(
        "spec", type=Path, nargs="?", help=f"the service spec, as JSON (default: ${SPEC_VARIABLE})"
    )
    parser.add_argument("--host", default=LOOPBACK)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--fd", type=int, help="serve on this inherited socket instead")
    parser.add_argument("--work", type=Path, default=Path(), help="where to put fetched artifacts")
    parser.add_argument("--cores-lock", type=Path, help="take turns at the CPU by this file")
    parser.add_argument("--error-file", type=Path, help="where to say why it has stopped")
    arguments = parser.parse_args()
    if not (arguments.spec or os.environ.get(SPEC_VARIABLE)):
        parser.error(f"give a spec, or set {SPEC_VARIABLE}")
    return arguments


def _loaded(spec: ServiceSpec, work: Path, cores_lock: Path | None) -> "LoadedModels":
    try:
        with lasting_objects():
            from audition.serving.models import LoadedModels

        require_given_gpus()
        models = LoadedModels(spec, work, cores_lock, spec.node_cache)
    except Exception as error:
        if isinstance(error, AuditionError) or explain(error).code == "disk_full":
            raise explain(error) from error.__cause__
        raise PermanentError(
            "model_load_failed",
            f"The service could not load its model: {summary(error)}",
            "Check that the model loads in transformers, and that the machine has the memory that "
            "`audition check` estimates.",
        ) from error
    logger.info("%s is ready", spec.id.name)
    return models


def _raise_when_dead(models: "LoadedModels") -> None:
    """Wait until the engine dies, then raise: the server would hold its GPUs and answer nobody."""
    wait_until(lambda: not models.alive, every=0.25)
    raise TransientError(
        "engine_died",
        f"The service's engine has died or hung. {models.last_words()}".strip(),
        "Read the service's log, then redeploy.",
    )


def _report(error: AuditionError, file: Path | None) -> None:
    message = error.message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    failure = type(error)(error.code, message, error.fix, error.subject).failure
    if file:
        file.write_text(json.dumps(asdict(failure), ensure_ascii=False), encoding="utf-8")


if __name__ == "__main__":
    status = main()
    # Not sys.exit: a thread that is still inside torch would abort Python as it shuts down.
    logging.shutdown()
    os._exit(status)
