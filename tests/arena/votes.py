"""Votes for tests, from records of (model, opponent, wins, losses, ties)."""

from audition.arena.tallies import Tallies, pack


def outcomes(*records):
    return {
        (a, b, winner): votes
        for a, b, *counts in records
        for winner, votes in zip(("a", "b", "tie"), counts, strict=False)
        if votes
    }


def tallies(*records):
    return Tallies.summed([pack(outcomes(*records))])


def write_votes(path, *records):
    spelt = {"a": "model_a", "b": "model_b", "tie": "tie"}
    rows = (f"{a},{b},{spelt[w]}\n" * votes for (a, b, w), votes in outcomes(*records).items())
    path.write_text("model_a,model_b,winner\n" + "".join(rows))
    return path
