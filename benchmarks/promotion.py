"""How often equal challengers are promoted, and how soon a better one is, in simulation."""

import argparse
import json
from collections.abc import Sequence

import numpy as np

from audition.arena.pairing import pair_chances
from audition.arena.tallies import Floats
from audition.channels.promotion import best_lead
from benchmarks.simulated_arena import DEFAULTS, Regulars, Strangers

# A look comes after this many battles, or after a twentieth more if that is longer.
_LEAST_STEP, _GROWTH = 25, 0.05
_BYSTANDERS = np.linspace(-150, -20, 8)


def challenge(
    leads: Sequence[float],
    rng: np.random.Generator,
    battles: int = 5000,
    crowd: type[Strangers | Regulars] = Strangers,
    bystanders: Floats | Sequence[float] = (),
) -> int | None:
    """Deploy one challenger after another, each until it has had so many battles.

    Returns the battles of the one that is promoted, or None if the champion stays. The real pairing
    draws the battles, among the champion, the challenger and the bystanders.
    """
    voters = crowd(np.array([0, *bystanders, *leads], float), 0.1, rng)
    models, standing = voters.models, 1 + len(bystanders)
    estimates = {}
    for place in range(standing, len(models)):
        places, own = [*range(standing), place], 0
        while own < battles:
            pairs = np.zeros((len(models), len(models)))
            chances = pair_chances([models[n] for n in places], estimates, DEFAULTS, models[:1])
            pairs[np.ix_(places, places)] = chances
            step = max(_LEAST_STEP, _GROWTH * own) / (2 * chances[-1].sum())
            tallies, estimates = voters.vote(pairs, round(step))
            own, eligible = int(tallies.votes[place]), {models[n] for n in places[1:]}
            lead = best_lead(tallies, models[0], models[1 : place + 1], eligible, DEFAULTS)
            if lead and lead.is_proven:
                return own
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=1000, help="and a tenth of this in harder cases"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, many, few = np.random.default_rng(arguments.seed), arguments.runs, arguments.runs // 10
    regulars, field = {"crowd": Regulars}, {"bystanders": _BYSTANDERS}
    cases = {
        "20 equal": (many, [0] * 20, {}),
        "50 better": (many, [50], {}),
        "20 equal, among 8 weaker": (few, [0] * 20, field),
        "20 equal, regulars": (few, [0] * 20, regulars | {"battles": 2000}),
        "50 better, after 19 equal": (few, [0] * 19 + [50], {}),
        "50 better, among 8 weaker": (few, [50], field),
        "50 better, regulars": (few, [50], regulars | {"battles": 20_000}),
    }
    for name, (runs, leads, options) in cases.items():
        ends = [challenge(leads, rng, **options) for _ in range(runs)]
        promoted = [each for each in ends if each]
        median = round(float(np.median(promoted))) if promoted else None
        figures = {"runs": runs, "promoted": len(promoted), "median_battles": median}
        print(json.dumps({"case": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
