"""How often the retirement policy errs, and how soon it acts, in arenas whose truth is known."""

import argparse
import json
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Threads only slow matrices this small.

import numpy as np
from scipy.special import rel_entr
from scipy.stats import binomtest

from audition.arena.leaderboard import ranked
from audition.arena.policy import Retirement
from audition.arena.tallies import Floats
from benchmarks.simulated_arena import DEFAULTS, Look, Regulars, Strangers, play, win_chances

SHORTFALL = 50

Figures = dict[str, Any]


@dataclass(frozen=True)
class Field:
    name: str
    levels: Sequence[float] = (0,) * 20
    """Each model's true rating, in Elo points."""
    spread: float = 0
    """The deviation of the normal noise that is added to them."""
    ties: float = 0
    """The share of ties between equal models."""
    arrivals: Sequence[int] = ()
    """After how many battles each of the first few models is deployed. The rest start at once."""
    crowd: type[Strangers | Regulars] = Strangers
    battles: int = 100_000
    look_every: int | None = None

    def ratings(self, rng: np.random.Generator) -> Floats:
        return self.levels + rng.normal(0, self.spread, len(self.levels))

    def looks(
        self, ratings: Floats, rng: np.random.Generator, policy: Retirement = DEFAULTS
    ) -> Iterator[Look]:
        arrivals = np.pad(self.arrivals, (0, len(ratings) - len(self.arrivals)))
        crowd = self.crowd(ratings, self.ties, rng)
        return play(crowd, arrivals, self.battles, policy, self.look_every)


def mistakes(field: Field, rng: np.random.Generator) -> Figures:
    """Count the retired among the models that are nearest to the bar without being below it."""
    ratings = field.ratings(rng)
    (last,) = deque(field.looks(ratings, rng), maxlen=1)
    retired, bar = np.isin(np.arange(len(ratings)), list(last.retired)), np.median(ratings)
    return {
        "at_the_bar": retired[ratings == ratings[ratings >= bar].min()],
        "at_or_above": retired[ratings >= bar],
        "below": retired[ratings < bar],
    }


def speed(field: Field, rng: np.random.Generator) -> Figures:
    """The first model is 50 points below the median of all. A run ends when it goes."""
    ratings = field.ratings(rng)
    ratings[0] = -np.inf
    ratings[0] = np.median(ratings) - SHORTFALL
    gone = (look.retired[0] for look in field.looks(ratings, rng) if 0 in look.retired)
    own, arena = next(gone, (np.inf, np.inf))
    figures = {"own_battles": own, "arena_battles": arena}
    return figures if field.arrivals or field.ties else figures | {"bound": fewest_battles(ratings)}


def coverage(field: Field, rng: np.random.Generator) -> Figures:
    """Count the 95% intervals that hold the true rating. Nobody is retired."""
    ratings = field.ratings(rng)
    (last,) = deque(field.looks(ratings, rng, Retirement(max_retirements=0)), maxlen=1)
    truth = dict(zip(last.tallies.models, 1000 + ratings - ratings.mean(), strict=True))
    board = ranked(last.tallies).values()
    held = [row.rating_low <= truth[row.submission_id] <= row.rating_high for row in board]
    return {"covered": np.array(held)}


def fewest_battles(ratings: Floats, error_rate: float = DEFAULTS.error_rate) -> float:
    """Return Wald's bound on the first model's mean battles, for any test with this error rate.

    It holds where all pairs meet equally often. The nearest field in which the model is at the bar
    has it, and those of the lowest half that are better, all at one rating. Telling that field
    from this one takes log(1 / error_rate) nats, at so many nats a battle.
    """
    size, lowest = len(ratings), 1 + np.argsort(ratings[1:])[: len(ratings) // 2]
    true, nats = win_chances(ratings[:, None] - ratings), []
    for level in np.linspace(ratings[0], ratings[lowest].max(), 26):
        nearest = ratings.copy()
        nearest[0], nearest[lowest] = level, np.minimum(ratings[lowest], level)
        nats.append(rel_entr(true, win_chances(nearest[:, None] - nearest)).sum() / (size - 1))
    return float(np.log(1 / error_rate) / min(nats))


def _levels(worse: int, equal: int, better: int, by: float = 100) -> tuple[float, ...]:
    return (-by,) * worse + (0,) * equal + (by,) * better


_HARD = _levels(0, 11, 9)
SCENARIOS: list[tuple[Callable[[Field, np.random.Generator], Figures], Field]] = [
    (mistakes, Field("20 equal")),
    (mistakes, Field("spread 50, 30% ties", spread=50, ties=0.3)),
    (mistakes, Field("11 equal, 9 better by 100", _HARD)),
    (mistakes, Field("11 equal, 9 better by 25, 30% ties", _levels(0, 11, 9, by=25), ties=0.3)),
    (mistakes, Field("5 worse, 6 equal, 9 better", _levels(5, 6, 9))),
    (mistakes, Field("3 equal, 2 better by 50", _levels(0, 3, 2, by=50), battles=25_000)),
    (mistakes, Field("11 and 9, a look every 100", _HARD, battles=15_000, look_every=100)),
    (
        mistakes,
        Field(
            "11 and 9 by 25, a look every 100",
            _levels(0, 11, 9, 25),
            battles=15_000,
            look_every=100,
        ),
    ),
    (
        mistakes,
        Field(
            "11 and 9, of which 10 arrive late",
            (0, 100) * 5 + _levels(0, 6, 4),
            arrivals=range(3000, 33_000, 3000),
        ),
    ),
    (mistakes, Field("11 and 9, drifting voters", _HARD, ties=0.2, crowd=Regulars, battles=20_000)),
    (speed, Field("equal")),
    (speed, Field("equal, 30% ties", ties=0.3)),
    (speed, Field("equal, arriving late", arrivals=[20_000])),
    (speed, Field("spread 50", spread=50)),
    (speed, Field("spread 50, 30% ties", spread=50, ties=0.3)),
    (speed, Field("spread 50, arriving late", spread=50, arrivals=[20_000])),
    (speed, Field("spread 50, 30% ties, arriving late", spread=50, ties=0.3, arrivals=[20_000])),
    (coverage, Field("spread 50, 30% ties", spread=50, ties=0.3, battles=5000)),
    (coverage, Field("equal, drifting voters", crowd=Regulars, battles=5000)),
]


def summary(runs: Sequence[Figures]) -> Figures:
    """Give each event's share, with its Wilson interval, and each number's median."""
    figures: Figures = {}
    for name in runs[0]:
        values = np.hstack([run[name] for run in runs])
        if values.dtype != bool:
            figures[name] = float(np.median(values).round())
        elif values.size:
            low, high = binomtest(int(values.sum()), values.size).proportion_ci(method="wilson")
            shares = {"percent": values.mean(), "low": low, "high": high}
            figures[name] = {key: round(100 * float(share), 2) for key, share in shares.items()}
    return figures


def in_words(value: object) -> str:
    if isinstance(value, dict):
        return "{percent}% ({low} to {high})".format(**value)
    return f"{value:g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="seeded runs of each scenario")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the scenarios whose line has this text")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.seed < 0:
        parser.error("--runs must be 1 or more, and --seed 0 or more")
    results = []
    with ProcessPoolExecutor() as pool:
        for number, (measure, field) in enumerate(SCENARIOS):
            title = f"{measure.__name__}, {field.name}"
            if arguments.only not in title:
                continue
            seeds = ([arguments.seed, number, run] for run in range(arguments.runs))
            rngs = map(np.random.default_rng, seeds)
            figures = summary(list(pool.map(partial(measure, field), rngs, chunksize=20)))
            results.append({"measure": measure.__name__, "field": field.name, **figures})
            said = "; ".join(f"{name} {in_words(value)}" for name, value in figures.items())
            print(f"{title}: {said}", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.json:
        print(json.dumps({"runs": arguments.runs, "seed": arguments.seed, "results": results}))


if __name__ == "__main__":
    main()
