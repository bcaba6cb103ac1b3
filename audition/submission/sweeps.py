"""Spells a sweep out as one submission for each combination of its values."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from audition.base.errors import Problem, RefusedError
from audition.submission.differences import settings_in_words
from audition.submission.reading import read_source
from audition.submission.schema import Submission

MAX_COMBINATIONS = 64


def combinations(
    base: Submission, vary: Mapping[str, Sequence[Any]], *, hub_only: bool
) -> dict[str, Submission]:
    """Return each combination's submission, by its values in words. Refuses with every problem."""
    count = math.prod(map(len, vary.values())) if vary else 0
    if not 1 <= count <= MAX_COMBINATIONS:
        raise RefusedError(
            "invalid_field",
            f"A sweep takes from 1 to {MAX_COMBINATIONS} combinations, and this has {count:,}.",
            "Give each field at least one value, and split a large sweep in parts.",
        )
    spellings = Counter(name.removeprefix("generation_params.") for name in vary)
    if twice := [name for name, times in spellings.items() if times > 1]:
        raise RefusedError(
            "invalid_field",
            f"The sweep varies `{twice[0]}` twice, under two names.",
            "Give all of its values under one.",
        )
    found, problems = dict[str, Submission](), []
    for values in itertools.product(*vary.values()):
        changes = dict(zip(vary, values, strict=True))
        try:
            submission = read_source(base, changes, hub_only=hub_only).submission
        except RefusedError as error:
            problems += [(settings_in_words(changes), each) for each in error.problems]
            continue
        if submission not in found.values():  # As 1 and 1.0 are.
            found[settings_in_words(changes)] = submission
    refuse_any(problems)
    return found


def refuse_any(problems: Iterable[tuple[str, Problem]]) -> None:
    """Refuse the sweep if a combination has a problem."""
    if told := told_once(problems):
        raise RefusedError.of(told)


def told_once(problems: Iterable[tuple[str, Problem]]) -> list[Problem]:
    """Tell each problem once, with the words of the first combination that has it."""
    first: dict[Problem, str] = {}
    for words, problem in problems:
        first.setdefault(problem, words)
    return [Problem(p.code, f"With {words}: {p.message}", p.fix) for p, words in first.items()]
