"""One page of a long list, after a search."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query

T = TypeVar("T")


@dataclass(frozen=True)
class ListPage(Generic[T]):
    rows: list[T]
    first: int
    """The place of the first row among all that match, from 1."""
    total: int
    number: int
    pages: int


@dataclass(frozen=True)
class ListQuery:
    """What a list's address asks for. A row matches `a b, c` if it holds a and b, or holds c."""

    q: Annotated[str, Query(max_length=500)] = ""
    page: int = 1

    def of(self, rows: Iterable[T], text_of: Callable[[T], str], size: int = 50) -> ListPage[T]:
        choices = [words for each in self.q.casefold().split(",") if (words := each.split())]

        def matches(row: T) -> bool:
            text = text_of(row).casefold()
            return any(all(word in text for word in words) for words in choices)

        found = list(filter(matches, rows) if choices else rows)
        pages = max(1, math.ceil(len(found) / size))
        number = min(max(1, self.page), pages)
        start = (number - 1) * size
        return ListPage(found[start : start + size], start + 1, len(found), number, pages)


Asked = Annotated[ListQuery, Depends()]
