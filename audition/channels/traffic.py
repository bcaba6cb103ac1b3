"""Sums up each model's share, errors, latency and feedback in a channel."""

from collections.abc import Collection, Sequence
from typing import get_args

import numpy as np
from scipy.stats import quantile_test

from audition.arena.influence import capped_weights
from audition.channels.rates import EffectiveCounts
from audition.records.channels import FeedbackKind, Lineup, Measured, Traffic
from audition.registry.channel_replies import PastAttempt

MOST_ATTEMPTS = 100_000
"""The figures are of a channel's latest attempts, up to this many."""


def traffic(
    lineup: Lineup, attempts: Sequence[PastAttempt], voided: Collection[int]
) -> list[Traffic]:
    models = dict.fromkeys([*lineup.submission_ids, *(each.submission_id for each in attempts)])
    return [_of(model, attempts, voided) for model in models]


def _of(model: str, attempts: Sequence[PastAttempt], voided: Collection[int]) -> Traffic:
    everyones = [each for each in attempts if not each.error]
    own = [each for each in attempts if each.submission_id == model]
    replies = [each for each in own if not each.error]
    seconds = [each.seconds for each in replies if each.seconds is not None]
    counted = [each for each in replies if each.voter not in voided]
    voters = [each.voter for each in counted]
    weights = capped_weights(voters)
    hits = {
        kind: np.array([kind in each.feedback for each in counted], float)
        for kind in get_args(FeedbackKind)
    }
    return Traffic(
        submission_id=model,
        replies=len(replies),
        failures=len(own) - len(replies),
        share=_share(everyones, [each.submission_id == model for each in everyones]),
        error_rate=_share(own, [each.error is not None for each in own]),
        median_seconds=_quantile(seconds, 0.5),
        p95_seconds=_quantile(seconds, 0.95),
        feedback_counts={kind: int(each.sum()) for kind, each in hits.items()},
        feedback_rates={
            kind: EffectiveCounts.of(each, voters, weights).share()
            for kind, each in hits.items()
            if voters
        },
    )


def _share(attempts: Sequence[PastAttempt], hits: Sequence[bool]) -> Measured | None:
    voters = [each.voter for each in attempts]
    if not voters:
        return None
    return EffectiveCounts.of(np.array(hits, float), voters, np.ones(len(hits))).share()


def _quantile(seconds: Sequence[float], share: float) -> Measured | None:
    """Where the replies are too few to bound it, an end of the interval is their extreme."""
    if not seconds:
        return None
    low, high = quantile_test(seconds, p=share).confidence_interval()
    value = float(np.quantile(seconds, share))
    low, high = np.nan_to_num(low, nan=min(seconds)), np.nan_to_num(high, nan=max(seconds))
    return Measured(value=value, low=min(low, value), high=max(high, value))
