"""Reads repos on the Hugging Face Hub, and translates its client's errors."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, RepoFile, get_session, get_token, hf_hub_url, hf_raise_for_status
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from tqdm import tqdm

from audition.base.errors import AuditionError, RefusedError, TransientError, summary
from audition.checkpoint.reading.source import (
    FolderSource,
    HubAccess,
    Listing,
    ModelSource,
    Progress,
    is_intact,
)
from audition.checkpoint.reading.stored import StoredSource
from audition.checkpoint.recipe import SourceFile
from audition.submission.location import is_folder, is_stored

_TIMEOUT_SECONDS = 30
_TOKEN_FIX = (
    "pass a token with --hub-token-from, name a Secret block in `hub_token_block`, or, on the "
    "operator's machine, run `hf auth login`"
)


def open_source(location: str, access: HubAccess) -> ModelSource:
    if is_stored(location):
        return StoredSource(location, access.store())
    return FolderSource(location) if is_folder(location) else HubSource(location, access)


class HubSource:
    """Reads a repo on the Hub: a model, or with `repo_type="dataset"` a data set."""

    def __init__(self, repo: str, access: HubAccess, repo_type: str = "model") -> None:
        self._repo, self._access, self._type = repo, access, repo_type
        self._api = HfApi(endpoint=access.endpoint, token=access.token)

    def listing(self, revision: str) -> Listing:
        with self._translated(revision):
            info = self._api.repo_info(
                self._repo, revision=revision, repo_type=self._type, timeout=_TIMEOUT_SECONDS
            )
            commit = info.sha or revision
            # The tree is listed because `repo_info` does not always give sizes and hashes.
            tree = self._api.list_repo_tree(
                self._repo, revision=commit, repo_type=self._type, recursive=True
            )
            files = [self._file(entry, commit) for entry in tree if isinstance(entry, RepoFile)]
        # A mirror may not say. A repo that was read with no token is public.
        token = get_token() if self._access.token is None else self._access.token
        private = bool(token) if info.private is None else info.private
        return Listing(commit, {file.name: file for file in files}, private)

    def read(self, file: SourceFile, start: int = 0, length: int | None = None) -> bytes:
        end = file.size if length is None else min(file.size, start + length)
        if end <= start:
            return b""
        url = hf_hub_url(
            self._repo,
            file.name,
            repo_type=self._type,
            revision=file.commit,
            endpoint=self._access.endpoint,
        )
        headers = build_hf_headers(token=self._access.token)
        if end - start < file.size:
            headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with (
            self._translated(),
            get_session().stream(
                "GET", url, headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True
            ) as response,
        ):
            hf_raise_for_status(response)
            # A mirror may ignore the range and send the file from its start.
            position, data = start if response.status_code == 206 else 0, bytearray()
            for chunk in response.iter_bytes():
                data += chunk[max(0, start - position) : end - position]
                position += len(chunk)
                if position >= end:
                    return bytes(data)
        raise self._unavailable(f"{file.name} ended early")

    def fetch(self, file: SourceFile, folder: Path, progress: Progress) -> Path:
        path = folder / file.name
        if is_intact(path, file):
            return path
        with self._translated():
            self._api.hf_hub_download(
                self._repo,
                file.name,
                repo_type=self._type,
                revision=file.commit,
                local_dir=folder,
                force_download=path.exists(),
                tqdm_class=_reporting_to(progress),
            )
        if not is_intact(path, file):
            path.unlink(missing_ok=True)
            raise TransientError(
                "download_corrupt",
                f"{file.name} of {self._repo} does not match the size and hash that the Hub lists.",
                "Try again. If it repeats, look for a proxy or mirror that alters downloads.",
            )
        return path

    def _file(self, entry: RepoFile, commit: str) -> SourceFile:
        if entry.lfs:
            digest = f"sha256:{entry.lfs.sha256}"
        elif len(entry.blob_id) == 40:
            digest = f"git:{entry.blob_id}"
        else:
            digest = f"commit:{commit}/{self._repo}/{entry.path}"
        return SourceFile(
            location=self._repo, commit=commit, name=entry.path, size=entry.size, digest=digest
        )

    @contextmanager
    def _translated(self, revision: str = "main") -> Iterator[None]:
        try:
            yield
        except (AuditionError, TimeoutError):
            raise
        except hub_errors.HfHubHTTPError as error:
            raise self._refusal(error, revision) or self._unavailable(summary(error)) from None
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            # An outage arrives as the bundled HTTP client's errors, as Xet's, and even as a
            # FileNotFoundError.
            raise self._unavailable(summary(error)) from None

    def _refusal(self, error: hub_errors.HfHubHTTPError, revision: str) -> RefusedError | None:
        repo, status = self._repo, error.response.status_code
        no_repo = isinstance(error, hub_errors.RepositoryNotFoundError)
        if isinstance(error, hub_errors.GatedRepoError):
            return RefusedError(
                "repo_gated",
                f"{repo} is gated, and the token in use, if any, has not been granted access.",
                f"Accept the terms on the model's page, then {_TOKEN_FIX}.",
            )
        if isinstance(error, hub_errors.RevisionNotFoundError) or (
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
        if status in (400, 401, 403, 404, 410, 451):
            return RefusedError(
                "repo_not_found",
                f"{repo} does not exist on the Hub, or is private or blocked (HTTP {status}).",
                f"Check the spelling. For a private repo, {_TOKEN_FIX}.",
            )
        return None

    def _unavailable(self, reason: str) -> TransientError:
        return TransientError(
            "hub_unavailable",
            f"Could not read {self._repo} from the Hub: {reason}",
            "Check the network and the Hub's status, then try again.",
        )


def _reporting_to(progress: Progress) -> "type[tqdm[Any]]":
    """Make a progress bar that only reports, since that is the library's one progress hook."""

    class Reporter(tqdm):  # type: ignore[type-arg]
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "file": io.StringIO(), "mininterval": 3600})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            progress(int(self.n))

    return Reporter
