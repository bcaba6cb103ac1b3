"""The errors that Audition raises. Each has a stable code, a message and a fix.

    AuditionError
    ├── TransientError      the platform or the network is at fault; retried with backoff
    └── PermanentError      another try would end the same way; never retried
        ├── RefusedError    the input was turned down before any work; lists every problem
        ├── PlatformError   the operator has something to mend; the submission is not at fault
        └── SupersededError another run, or a teardown, has taken the submission over

`Failure` is an error as plain data, for the registry, JSON output and other processes.
"""

import errno
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, assert_never

from audition.base.redaction import redact

Kind = Literal["transient", "permanent", "refused", "platform"]


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong, and what to do about it."""

    code: str
    message: str
    fix: str


@dataclass(frozen=True)
class Failure(Problem):
    """An error as data. A refusal repeats its first problem's code and lists them all."""

    kind: Kind = "permanent"
    problems: tuple[Problem, ...] = ()
    subject: str | None = None
    """The URI of the stored files that it is about, if any."""

    def exception(self) -> "AuditionError":
        fields = (self.code, self.message, self.fix, self.subject)
        match self.kind:
            case "refused":
                return RefusedError.of(self.problems or [self])
            case "transient":
                return TransientError(*fields)
            case "platform":
                return PlatformError(*fields)
            case "permanent":
                return PermanentError(*fields)
            case _:
                assert_never(self.kind)


class AuditionError(Exception):
    kind: ClassVar[Kind] = "permanent"

    def __init__(self, code: str, message: str, fix: str, subject: str | None = None) -> None:
        self.code, self.message, self.fix, self.subject = code, redact(message), fix, subject
        self.problems: tuple[Problem, ...] = (Problem(self.code, self.message, self.fix),)
        super().__init__(self.code, self.message, self.fix)

    def __str__(self) -> str:
        return "\n".join(f"[{p.code}] {p.message} Fix: {p.fix}" for p in self.problems)

    @property
    def failure(self) -> Failure:
        return Failure(self.code, self.message, self.fix, self.kind, self.problems, self.subject)


class TransientError(AuditionError):
    kind = "transient"


class PermanentError(AuditionError):
    pass


class PlatformError(PermanentError):
    kind = "platform"


class RefusedError(PermanentError):
    kind = "refused"

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> "RefusedError":
        error = cls(
            problems[0].code,
            " ".join(p.message for p in problems),
            " ".join(dict.fromkeys(p.fix for p in problems)),
        )
        error.problems = tuple(Problem(p.code, redact(p.message), p.fix) for p in problems)
        return error


class SupersededError(PermanentError):
    @classmethod
    def of(cls, subject: str) -> "SupersededError":
        return cls(
            "superseded",
            f"{subject} was stopped or taken over while this run was working on it.",
            "Nothing to repair: `audition show` has its current status.",
        )


def explain(error: BaseException) -> AuditionError:
    """Give any exception a code and a fix."""
    if isinstance(error, AuditionError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return PermanentError(
            "disk_full", f"The disk is full: {error}.", "Free some space, then redeploy."
        )
    if isinstance(error, TimeoutError):
        return TransientError(
            "deadline_exceeded",
            f"A stage ran past its deadline: {error}",
            "Look for the slow step in `audition logs`, then redeploy.",
        )
    if isinstance(error, OSError):
        return TransientError(
            "io_error",
            f"Reading or writing failed: {error}.",
            "Check the path, its permissions and the disk, then try again.",
        )
    return PermanentError(
        "internal_error",
        f"Unexpected {summary(error)}",
        "This is a fault in Audition. Report it with the traceback (--verbose, or the run's log).",
    )


def summary(error: BaseException, limit: int = 400) -> str:
    """Describe another library's exception in one line of bounded length."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:limit]


def listed(names: Iterable[Any], limit: int = 8) -> str:
    """Join names for a message, with a count in place of a long tail."""
    items = [str(name) for name in names]
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
