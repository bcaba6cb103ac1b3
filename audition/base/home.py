"""The home: the folder that holds Audition's state on this machine."""

import os
import secrets
import stat
from dataclasses import dataclass
from pathlib import Path

from audition.base.errors import RefusedError
from audition.base.redaction import keep_secret

# In the environment of every process that Audition starts for a home, and so of their descendants.
OWNER_VARIABLE = "AUDITION_STARTED_FOR"


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def locate(cls, root: str | os.PathLike[str] | None = None) -> "Home":
        """Use the given folder, else `AUDITION_HOME`, else `~/.audition`."""
        return cls(
            Path(root or os.environ.get("AUDITION_HOME") or "~/.audition").expanduser().resolve()
        )

    def create(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.make_private()
            self.stack.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise self._unusable(str(error.strerror)) from error

    def make_private(self) -> None:
        """Close the folder to other accounts, if it exists. It holds secrets and users' chats."""
        found = self.root.stat() if self.root.is_dir() else None
        if not (found and found.st_mode & 0o077):
            return
        if found.st_mode & stat.S_ISVTX or os.geteuid() not in (0, found.st_uid):
            raise self._unusable("other accounts share that folder")
        self.root.chmod(0o700)

    def prefect_auth(self) -> str:
        """Return the embedded Prefect server's `user:password`, made on first use."""
        file = self.stack / "prefect-password"
        if not file.exists():
            draft = file.with_suffix(".draft")
            draft.touch(mode=0o600)
            draft.write_text(f"audition:{secrets.token_hex(24)}\n")
            draft.replace(file)
        auth = file.read_text().strip()
        keep_secret(auth)
        return auth

    def _unusable(self, reason: str) -> RefusedError:
        return RefusedError(
            "home_unusable",
            f"Audition cannot keep its state in {self.root}: {reason}.",
            "Set AUDITION_HOME to a folder of your own.",
        )

    def folder(self, setting: str) -> Path:
        """Resolve a folder that a block names: an absolute path, or one within the home."""
        return self.root / Path(setting).expanduser()

    @property
    def registry_file(self) -> Path:
        return self.root / "registry.db"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that every process started for this home is given."""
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
    def node_cache(self) -> Path:
        return self.root / "node-cache"

    @property
    def stack(self) -> Path:
        return self.root / "stack"
