"""Services as detached processes on this machine, each with a folder for its spec and log."""

import contextlib
import os
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from audition.errors import Failure, TransientError
from audition.home import Home
from audition.processes import Detached, bind_loopback, log_tail
from audition.serving.spec import ServiceSpec
from audition.storage.folder import remove_folder


class LocalRuntime:
    def __init__(self, home: Home, threads: int | None = None) -> None:
        self._home, self._root, self._threads = home, home.services, threads

    def create(self, spec: ServiceSpec) -> str:
        folder = self._folder(spec.submission_id, spec.epoch)
        with self._lock():
            service = Detached.recorded(folder / "process.json")
            if not (service and service.alive):
                service = self._start(spec, folder)
        assert service.url
        return service.url

    def failure(self, submission_id: str, epoch: int) -> Failure | None:
        folder = self._folder(submission_id, epoch)
        if (service := Detached.recorded(folder / "process.json")) and service.alive:
            return None
        with contextlib.suppress(FileNotFoundError, ValueError):
            return TypeAdapter(Failure).validate_json((folder / "error.json").read_bytes())
        return TransientError(
            "service_died",
            f"The service of {submission_id} ended without saying why, as one does when the "
            "machine runs out of memory.",
            "Compare the free memory with the estimate of `audition check`, then redeploy.",
        ).failure

    def recent_log(self, submission_id: str, epoch: int) -> str:
        return log_tail(self._folder(submission_id, epoch) / "service.log")

    def delete(self, submission_id: str, up_to_epoch: int) -> int:
        parent = self._root / submission_id
        with self._lock():
            doomed = [folder for folder in parent.glob("[0-9]*") if int(folder.name) <= up_to_epoch]
            for folder in doomed:
                if service := Detached.recorded(folder / "process.json"):
                    service.stop()
                remove_folder(folder)
            with contextlib.suppress(OSError):  # Not empty: a later epoch's service is in there.
                parent.rmdir()
        return len(doomed)

    def _start(self, spec: ServiceSpec, folder: Path) -> Detached:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "error.json").unlink(missing_ok=True)
        (folder / "spec.json").write_text(spec.model_dump_json(indent=2), encoding="utf-8")
        with bind_loopback() as listener:
            return Detached.start(
                "audition.serving",
                [str(folder / "spec.json"), "--error-file", str(folder / "error.json")],
                record=folder / "process.json",
                log=folder / "service.log",
                env=self._environment(),
                listener=listener,
            )

    def _environment(self) -> dict[str, str]:
        """This process's, less the credentials that a service has no use for."""
        withheld = ("PREFECT_", "AUDITION_DATABASE_URL", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
        env = {name: value for name, value in os.environ.items() if not name.startswith(withheld)}
        threads = {"OMP_NUM_THREADS": str(self._threads)} if self._threads else {}
        return {
            **env,
            **threads,
            **self._home.environment,
            "HF_HUB_OFFLINE": "1",
            "TQDM_DISABLE": "1",
        }

    def _folder(self, submission_id: str, epoch: int) -> Path:
        return self._root / submission_id / str(epoch)

    def _lock(self) -> FileLock:
        self._root.mkdir(parents=True, exist_ok=True)
        return FileLock(self._root.with_suffix(".lock"))
