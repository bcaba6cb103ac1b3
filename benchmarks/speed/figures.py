"""Taking turns, and what is said of the results."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

# What one turn measured, and what one side measured in all its turns.
Measures = Mapping[str, float]
Series = Mapping[str, list[float]]


@dataclass(frozen=True)
class Figure:
    name: str
    values: list[float]
    at_most: float | None = None
    at_least: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.median <= self.at_most
        return None if self.at_least is None else self.median >= self.at_least


def in_turn(rounds: int, *sides: Callable[[int], Measures]) -> list[Series]:
    """Each side once a round, in an order that is reversed every time. It is told the round."""
    results: list[dict[str, list[float]]] = [defaultdict(list) for _ in sides]
    for number in range(rounds):
        for side, series in list(zip(sides, results, strict=True))[:: -1 if number % 2 else 1]:
            for name, value in side(number).items():
                series[name].append(value)
        print(f"Round {number + 1} of {rounds} is done.", file=sys.stderr)
    return [dict(series) for series in results]


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Round by round, so that the machine's drift cancels."""
    return [a / b for a, b in zip(above, below, strict=True)]


def table(title: str, figures: Sequence[Figure]) -> str:
    lines = [f"{title:62} {'median':>9} {'least':>9} {'most':>9}"]
    for figure in figures:
        spread = (figure.median, min(figure.values), max(figure.values))
        line = f"  {figure.name:60} " + " ".join(f"{value:9.4g}" for value in spread)
        if figure.met is not None:
            aim = f"<= {figure.at_most}" if figure.at_least is None else f">= {figure.at_least}"
            line += f"  {aim}: {'met' if figure.met else 'SHORT'}"
        lines.append(line)
    return "\n".join(lines) + "\n"
