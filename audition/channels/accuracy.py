"""Measures reward models on held-out pairs, and tests whether a new one is better."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from audition.arena.tallies import Floats
from audition.channels.pairs import Preference
from audition.channels.rates import EffectiveCounts
from audition.prompting.chat import ChatRequest
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.submission import FormatterChoice
from audition.training.data.reply_format import ReplyFormat

ERROR_RATE = 0.01
"""The chance that a reward model which is no better passes."""


def marks_of(folder: Path, formatter: FormatterChoice, pairs: Sequence[Preference]) -> Floats:
    """Rank each pair as a service would: 1 if the chosen reply wins, 0.5 for a tie, or else 0."""
    from audition.serving.loading import load_model  # These load torch.
    from audition.serving.reward import RewardModel

    vocabulary = Vocabulary.load(folder)
    renderer = Renderer.of(formatter, vocabulary.chat_template)
    model = RewardModel(load_model(folder, "reward"), vocabulary, renderer)
    # A reply is kept as the user saw it, and is scored with the space that it was generated with.
    gap = ReplyFormat.of(renderer, vocabulary, ("Bot", "User"), thinking=False).gap
    scores = np.array(
        [model.score(ChatRequest(**p.prompt), [gap + p.chosen, gap + p.rejected]) for p in pairs]
    )
    return np.asarray((np.sign(np.nan_to_num(scores[:, 0] - scores[:, 1])) + 1) / 2)


def coin(pairs: Sequence[Preference]) -> Floats:
    """Return the marks of having no reward model."""
    return np.full(len(pairs), 0.5)


def p_value(new: Floats, rivals: Sequence[Floats], pairs: Sequence[Preference]) -> float:
    """Return the p-value for the new marks being no better than some rival's, or than a coin's."""
    voters = np.array([each.voter for each in pairs])
    return max(_sign_test(new - old, voters) for old in (coin(pairs), *rivals))


def _sign_test(gains: Floats, voters: Floats) -> float:
    """Test the pairs that the two rank differently, allowing for each user having several."""
    differ = gains != 0
    if not differ.any():
        return 1
    weights = np.abs(gains[differ]) / np.abs(gains).max()
    return EffectiveCounts.of(1.0 * (gains[differ] > 0), voters[differ].tolist(), weights).p_value()
