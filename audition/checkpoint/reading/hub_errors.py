"""Translates the errors of the Hub's client, and of Xet beneath it."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import errors

from audition.base.errors import AuditionError, RefusedError, TransientError, summary
from audition.checkpoint.reading.hub_calls import http_error_behind

_TOKEN_FIX = (
    "pass a token with --hub-token-from, name a Secret block in `hub_token_block`, or, on the "
    "operator's machine, run `hf auth login`"
)
_OVER_A_LIMIT = re.compile(r"storage|quota|limit", re.IGNORECASE)


@contextmanager
def translated(repo: str, revision: str = "main") -> Iterator[None]:
    try:
        yield
    except (AuditionError, TimeoutError):
        raise
    except Exception as error:
        if answer := http_error_behind(error):
            raise _refusal(answer, repo, revision) or unavailable(repo, summary(answer)) from None
        for number in (errno.ENOSPC, errno.EDQUOT):
            if isinstance(error, OSError) and error.errno == number:
                raise
            if f"(os error {number})" in str(error):  # As Xet words it.
                raise OSError(number, os.strerror(number)) from None
        # An outage arrives as the bundled HTTP client's errors, as Xet's, and even as a
        # FileNotFoundError.
        raise unavailable(repo, summary(error)) from None


@contextmanager
def needing_room(folder: Path, size: int) -> Iterator[None]:
    """Blame the disk when Xet fails to download a file that the folder has no room for.

    Xet's error is that of whichever thread fails first, and may say only that its writer has gone.
    By then the Hub's client has deleted what was written.
    """
    try:
        yield
    except RuntimeError:
        if shutil.disk_usage(folder).free < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from None
        raise


def unavailable(repo: str, reason: str) -> TransientError:
    return TransientError(
        "hub_unavailable",
        f"Could not read {repo} from the Hub: {reason}",
        "Check the network and the Hub's status, then try again.",
    )


def _refusal(error: errors.HfHubHTTPError, repo: str, revision: str) -> RefusedError | None:
    status = error.response.status_code
    no_repo = isinstance(error, errors.RepositoryNotFoundError)
    if isinstance(error, errors.GatedRepoError):
        return RefusedError(
            "repo_gated",
            f"{repo} is gated, and the token in use, if any, has not been granted access.",
            f"Accept the terms on the model's page, then {_TOKEN_FIX}.",
        )
    if isinstance(error, errors.RevisionNotFoundError) or (
        status == 404 and revision != "main" and not no_repo
    ):
        return RefusedError(
            "revision_not_found",
            f"{repo} has no branch, tag or commit {revision!r}.",
            "Correct the revision, or leave it out to use `main`.",
        )
    if status == 401 and not no_repo:
        return RefusedError(
            "hub_token_invalid",
            f"The Hub rejected the token that was sent for {repo}.",
            f"Make a new read token, then {_TOKEN_FIX}.",
        )
    if status in (402, 403) and not no_repo:
        return _denial(error, repo)
    if status in (400, 401, 403, 404, 410, 451):
        return RefusedError(
            "repo_not_found",
            f"{repo} does not exist on the Hub, or is private or blocked (HTTP {status}).",
            f"Check the spelling. For a private repo, {_TOKEN_FIX}.",
        )
    return None


def _denial(error: errors.HfHubHTTPError, repo: str) -> RefusedError | None:
    """Explain a 402 or a 403 for a repo that exists. Only the Hub's words tell the causes apart."""
    status, words = error.response.status_code, " ".join(str(error.server_message or "").split())
    said = f"HTTP {status}: {words:.300}" if words else f"HTTP {status}"
    if status == 403 and "gated" in words.lower():
        return RefusedError(
            "repo_gated",
            f"{repo} is gated, and the token in use may not read gated repos ({said}).",
            "In the fine-grained token's settings on the Hub, allow reading public gated repos.",
        )
    if status == 402 or _OVER_A_LIMIT.search(words):
        return RefusedError(
            "hub_limit_reached",
            f"The Hub will not serve {repo}, since an account is over its allowance ({said}).",
            "Check the storage and billing of the repo's owner, and of the token's account.",
        )
    if "signature=" in str(error.response.url).lower():
        return None  # The CDN's link has expired, and the next try gets a new one.
    return RefusedError(
        "hub_forbidden",
        f"The Hub, or a proxy before it, forbids reading {repo} ({said}).",
        "Check that the token may read this repo, and that the repo has not been disabled.",
    )
