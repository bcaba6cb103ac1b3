"""The base of every record, and how records are shown."""

import html
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import humanize
from pydantic import BaseModel, ConfigDict


class Data(BaseModel, Mapping[str, Any]):
    """A frozen record that is also the mapping that `--json` prints, so pandas can read it."""

    model_config = ConfigDict(frozen=True, protected_namespaces=(), defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def __getitem__(self, field: str) -> Any:
        return self.model_dump(mode="json", include={field})[field]

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        return iter(type(self).model_fields)

    def __len__(self) -> int:
        return len(type(self).model_fields)


class StageResult(Data):
    """What a stage found. As a field of `Record`, it is shown wherever the record is."""

    @abstractmethod
    def summary(self) -> str:
        """Describe the result in one line."""


def html_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        inner = "".join(
            f'<{tag} style="text-align:left">{html.escape(str(cell))}</{tag}>' for cell in cells
        )
        return f"<tr>{inner}</tr>" if inner else ""

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def human_bytes(count: float) -> str:
    """Write a size to three figures, as in `34.1 GB`."""
    return humanize.naturalsize(count, format="%.3g")
