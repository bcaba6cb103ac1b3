"""Where local state lives."""

import os
from dataclasses import dataclass
from pathlib import Path

from audition.errors import RefusedError

# In the environment of every process that Audition starts for a home, and so of their descendants.
OWNER_VARIABLE = "AUDITION_STARTED_FOR"


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def locate(cls, root: str | os.PathLike[str] | None = None) -> "Home":
        """The given folder, else `AUDITION_HOME`, else `~/.audition`."""
        return cls(
            Path(root or os.environ.get("AUDITION_HOME") or "~/.audition").expanduser().resolve()
        )

    def create(self) -> None:
        # Private: Prefect's database in here holds Secret blocks and the key that opens them.
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.stack.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise RefusedError(
                "home_unusable",
                f"Audition cannot keep its state in {self.root}: {error.strerror}.",
                "Set AUDITION_HOME to a folder that you can write to.",
            ) from error

    def folder(self, setting: str) -> Path:
        """A folder that a block names: an absolute path, or one within the home."""
        return self.root / Path(setting).expanduser()

    @property
    def registry_file(self) -> Path:
        return self.root / "registry.db"

    @property
    def environment(self) -> dict[str, str]:
        """For the processes that are started for this home."""
        return {
            "AUDITION_HOME": str(self.root),
            OWNER_VARIABLE: str(self.root),
            "DO_NOT_TRACK": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONSAFEPATH": "1",
            "PYTHONUNBUFFERED": "1",
        }

    @property
    def services(self) -> Path:
        return self.root / "services"

    @property
    def stack(self) -> Path:
        return self.root / "stack"
