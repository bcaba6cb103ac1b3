"""Recognises the files of imports from before revision 0006, which have no single votes."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from audition.arena.vote_files import VoteRow
from audition.registry.votes import StoredImport


class Recogniser:
    def __init__(self, imports: Sequence[StoredImport]) -> None:
        self.same: set[int] = set()
        """The imports with the same votes as the file, in any order."""
        self.included: set[int] = set()
        """Those, and the ones that the file begins with."""
        self._imports = [(each, each.fingerprint) for each in imports if each.fingerprint]

    def watch(self, rows: Iterable[VoteRow]) -> Iterator[VoteRow]:
        """Pass the rows on. `same` and `included` are complete once the last has passed."""
        if not self._imports:
            yield from rows
            return
        lengths = {each.rows for each, _ in self._imports}
        in_order, in_any_order, beginnings = hashlib.sha256(), 0, set()
        for count, row in enumerate(rows, 1):
            first_id = "" if row.first_id is None else str(row.first_id).strip().removesuffix(".0")
            text = "\0".join((*row.outcome, first_id)).encode(errors="backslashreplace")
            digest = hashlib.blake2b(text, digest_size=16).digest()
            in_order.update(digest)
            in_any_order += int.from_bytes(digest)
            if count in lengths:
                beginnings.add(in_order.hexdigest())
            yield row
        for each, fingerprint in self._imports:
            if fingerprint.in_any_order == f"{in_any_order:x}":
                self.same.add(each.id)
            if each.id in self.same or fingerprint.in_order in beginnings:
                self.included.update([each.id, *each.includes])
