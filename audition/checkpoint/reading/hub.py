"""Reads repos on the Hugging Face Hub."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import quote

from huggingface_hub import HfApi, RepoFile, get_session, get_token, hf_hub_url, hf_raise_for_status
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from audition.base.errors import TransientError
from audition.checkpoint.reading.hub_calls import http_error_behind, patiently
from audition.checkpoint.reading.hub_errors import needing_room, translated, unavailable
from audition.checkpoint.reading.hub_progress import reporting_to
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

T = TypeVar("T")
_Token = str | Literal[False] | None

_TIMEOUT_SECONDS = 30


def open_source(location: str, access: HubAccess) -> ModelSource:
    if is_stored(location):
        return StoredSource(location, access.store())
    return FolderSource(location) if is_folder(location) else HubSource(location, access)


class HubSource:
    """Reads a repo on the Hub: a model, or with `repo_type="dataset"` a data set."""

    def __init__(self, repo: str, access: HubAccess, repo_type: str = "model") -> None:
        self._repo, self._access, self._type = repo, access, repo_type
        self._api, self._name = HfApi(endpoint=access.endpoint), f"{repo_type}s/{repo}"

    def listing(self, revision: str) -> Listing:
        info = self._patiently(partial(self._repo_info, revision), revision)
        commit = info.sha or revision
        if self._access.loan and info.sha:
            self._access.loan.note(self._name, commit, lends=_is_open_to_all(info))
        # The tree is listed because `repo_info` does not always give sizes and hashes.
        tree = self._at(commit, partial(self._tree, commit), revision)
        files = [self._file(entry, commit) for entry in tree]
        # A mirror may not say. A repo that was read with no token is public.
        token = get_token() if self._access.token is None else self._access.token
        private = bool(token) if info.private is None else info.private
        return Listing(commit, {file.name: file for file in files}, private)

    def read(self, file: SourceFile, start: int = 0, length: int | None = None) -> bytes:
        end = file.size if length is None else min(file.size, start + length)
        if end <= start:
            return b""
        return self._at(file.commit, partial(self._range, file, start, end))

    def fetch(self, file: SourceFile, folder: Path, progress: Progress) -> Path:
        path = folder / file.name
        if is_intact(path, file):
            return path
        self._at(file.commit, partial(self._download, file, folder, progress))
        if not is_intact(path, file):
            path.unlink(missing_ok=True)
            raise TransientError(
                "download_corrupt",
                f"{file.name} of {self._repo} does not match the size and hash that the Hub lists.",
                "Try again. If it repeats, look for a proxy or mirror that alters downloads.",
            )
        return path

    def _at(self, commit: str, call: Callable[[_Token], T], revision: str = "main") -> T:
        """Make a call that reads one commit, with the token that may read it."""
        own, loan = self._access.token, self._access.loan

        # Inside each try, since the proof may have lapsed during a wait.
        def attempt() -> T:
            if loan and (loan.token or get_token()) and loan.covers(self._name, commit, prove):
                try:
                    return call(loan.token)
                except Exception as error:
                    answer = http_error_behind(error)
                    if not answer or answer.response.status_code not in (401, 402, 403):
                        raise
                    # A token that is revoked or used up must not cost anyone a public repo.
                    loan.note(self._name, commit, lends=False)
            return call(own)

        def prove() -> bool:
            return _is_open_to_all(self._repo_info(commit))

        return self._patiently(attempt, revision)

    def _patiently(self, call: Callable[[], T], revision: str) -> T:
        with translated(self._repo, revision):
            return patiently(self._repo, self._access.patience, call)

    def _repo_info(self, revision: str) -> Any:
        return self._api.repo_info(
            self._repo,
            revision=revision,
            repo_type=self._type,
            timeout=_TIMEOUT_SECONDS,
            token=self._access.token,
        )

    def _tree(self, commit: str, token: _Token) -> list[RepoFile]:
        """List the files, as `list_repo_tree` would if it had a timeout."""
        url = f"{self._api.endpoint}/api/{self._name}/tree/{quote(commit, safe='')}?recursive=true"
        headers, files = build_hf_headers(token=token), []
        while url:
            page = get_session().get(url, headers=headers, timeout=_TIMEOUT_SECONDS)
            hf_raise_for_status(page)
            files += [RepoFile(**entry) for entry in page.json() if entry["type"] == "file"]
            url = page.links.get("next", {}).get("url", "")
        return files

    def _range(self, file: SourceFile, start: int, end: int, token: _Token) -> bytes:
        url = hf_hub_url(
            self._repo,
            file.name,
            repo_type=self._type,
            revision=file.commit,
            endpoint=self._access.endpoint,
        )
        headers = build_hf_headers(token=token)
        if end - start < file.size:
            headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with get_session().stream(
            "GET", url, headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True
        ) as response:
            hf_raise_for_status(response)
            # A mirror may ignore the range and send the file from its start.
            position, data = start if response.status_code == 206 else 0, bytearray()
            for chunk in response.iter_bytes():
                data += chunk[max(0, start - position) : end - position]
                position += len(chunk)
                if position >= end:
                    return bytes(data)
        raise unavailable(self._repo, f"{file.name} ended early")

    def _download(self, file: SourceFile, folder: Path, progress: Progress, token: _Token) -> None:
        with needing_room(folder, file.size), reporting_to(progress) as reporter:
            self._api.hf_hub_download(
                self._repo,
                file.name,
                repo_type=self._type,
                revision=file.commit,
                local_dir=folder,
                force_download=(folder / file.name).exists(),
                token=token,
                tqdm_class=reporter,
            )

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


def _is_open_to_all(info: Any) -> bool:
    """Judge the Hub's answer to a request with no token. A mirror's silence proves nothing."""
    return info.private is False and info.gated is False
