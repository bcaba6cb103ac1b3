"""Rates the models as if their replies were alike in length and Markdown.

Each battle's log-odds gain a term for each count of `ReplyStyle`: a fitted coefficient times
(a - b) / (a + b), scaled to a mean square of 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from audition.arena.counted_votes import VoteSet
from audition.arena.elimination import Pattern, Symmetric
from audition.arena.imported_votes import Places
from audition.arena.influence import Influence
from audition.arena.ratings import RatingFit
from audition.arena.tallies import Floats, Tallies

# It is on the strengths too. Otherwise a model that is always the longer would keep all the credit.
_RIDGE = 1.0
_MAX_STEPS = 200
_LAST_STEP = 1e-4


@dataclass(frozen=True)
class StyleFit:
    places: dict[str, int]
    fit: RatingFit
    """Of the models' strengths, and then the coefficients."""

    def of(self, group: Tallies) -> RatingFit:
        """Return the part for one group, measured from its mean."""
        places, whole = [self.places[model] for model in group.models], self.fit

        def times(columns: Floats) -> Floats:
            padded = np.zeros((len(whole.strengths), columns.shape[1]))
            padded[places] = columns
            return whole.covariance_times(padded)[places]

        part = RatingFit(whole.strengths[places], whole.variances[places], times)
        return part.centred(np.ones(len(places)))


class _Design:
    """The matrix with a row for each vote: 1 for side a, -1 for side b, and then its features."""

    def __init__(self, votes: VoteSet, features: Floats) -> None:
        self._sides, self._features, size = votes.sides, features.T.copy(), len(votes.models)
        self._models, self._both = size, np.triu_indices(features.shape[1], 1)
        codes = votes.sides.min(axis=0) * size + votes.sides.max(axis=0)
        met, self._pairs = np.unique(codes, return_inverse=True)
        feature, model = np.divmod(np.arange(features.shape[1] * size), size)
        among_models, across = np.array(np.divmod(met, size)), np.array([model, size + feature])
        links = [among_models, across, size + np.array(self._both)]
        self.pattern = Pattern(size + features.shape[1], np.hstack(links))

    def times(self, fitted: Floats) -> Floats:
        a, b = self._sides
        return np.asarray(fitted[a] - fitted[b] + fitted[self._models :] @ self._features)

    def transposed_times(self, of_votes: Floats) -> Floats:
        return np.concatenate([self._by_model(of_votes, -1), self._features @ of_votes])

    def ridged_square(self, weights: Floats) -> Symmetric:
        """Return the sum of each row's weighted outer product, plus the ridge."""
        weighted = self._features * weights
        among, across = weighted @ self._features.T, [self._by_model(w, -1) for w in weighted]
        return Symmetric(
            np.concatenate([self._by_model(weights, 1), among.diagonal()]) + _RIDGE,
            np.concatenate([-np.bincount(self._pairs, weights), *across, among[self._both]]),
        )

    def _by_model(self, of_votes: Floats, sign_for_b: int) -> Floats:
        a, b = (np.bincount(side, of_votes, self._models) for side in self._sides)
        return np.asarray(a + sign_for_b * b, float)


def styled_votes(votes: VoteSet) -> Places:
    """Count each model's votes whose replies' style is known."""
    known = votes.votes["style"].any(axis=(1, 2))
    return np.bincount(votes.sides[:, known].ravel(), minlength=len(votes.models))


def fit_style(influence: Influence) -> StyleFit | None:
    """Fit strengths and style by Newton's method. Returns None if no vote's sides differ in it."""
    votes, weights = influence.votes, influence.weights
    features = _features(votes, weights)
    if not features.size:
        return None
    design = _Design(votes, features)
    pattern, fitted = design.pattern, np.zeros(design.pattern.size)
    for _ in range(_MAX_STEPS):
        chances = expit(design.times(fitted))
        errors = votes.scores - chances
        information = design.ridged_square(weights * chances * (1 - chances))
        slope = design.transposed_times(weights * errors) - _RIDGE * fitted
        step = pattern.factor(information).solve(slope)
        # The curvature changes by at most exp(reach) along a step, so this much cannot overshoot.
        reach = np.abs(design.times(step)).max()
        fitted += step * (np.log1p(reach) / reach if reach > 0.1 else 1)
        if reach < _LAST_STEP:
            fit = _with_errors(
                fitted, pattern, information, design.ridged_square(weights * errors**2)
            )
            return StyleFit({model: n for n, model in enumerate(votes.models)}, fit)
    raise ArithmeticError(f"the ratings did not settle in {_MAX_STEPS} steps")


def _features(votes: VoteSet, weights: Floats) -> Floats:
    """Return a column for each count that ever differs. No mean is taken off: sides are alike."""
    a, b = votes.votes["style"].astype(float).transpose(1, 0, 2)
    features, known = (a - b) / np.maximum(a + b, 1), (a + b).any(axis=1)
    features = features[:, features.any(axis=0)]
    return np.asarray(features / np.sqrt(weights @ features**2 / (weights[known].sum() or 1)))


def _with_errors(
    fitted: Floats, pattern: Pattern, information: Symmetric, filling: Symmetric
) -> RatingFit:
    (factors, variances), noise = pattern.sandwich(information, filling), pattern.matrix(filling)
    return RatingFit(
        fitted, variances, lambda columns: factors.solve(noise @ factors.solve(columns))
    )
