"""Scores candidates with a sequence classifier."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from audition.checkpoint.architecture import context_length
from audition.prompting.chat import ChatRequest
from audition.prompting.prompt import reward_inputs
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.serving.attention import Branches, Piece, Tensor, run_packed, share_attention
from audition.serving.prepacking import prepack

MAX_REWARD_TOKENS = 4096
# Bounds the memory of a pass that cannot share its context.
_TOKENS_PER_BATCH = 4096
_PREPACKABLE_ENCODERS = ("bert", "roberta")


class RewardModel:
    def __init__(self, model: Any, vocabulary: Vocabulary, renderer: Renderer) -> None:
        self._model, self._vocabulary, self._renderer = model, vocabulary, renderer
        self.shares_context = share_attention(model)
        if self.shares_context or model.config.model_type in _PREPACKABLE_ENCODERS:
            prepack(model)
        positions = context_length(model.config) or MAX_REWARD_TOKENS
        # RoBERTa's kind counts positions from just after the padding id.
        reserved = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", -1) + 1
        self._limit = min(positions - reserved, vocabulary.max_length, MAX_REWARD_TOKENS)

    @torch.inference_mode()
    def score(self, request: ChatRequest, candidates: Sequence[str]) -> list[float]:
        distinct = list(dict.fromkeys(candidates))
        inputs = self.inputs(request, distinct)
        logits = (self._shared(inputs) if self.shares_context else self._apart(inputs)).float()
        scores = logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]
        by_text = dict(zip(distinct, scores.tolist(), strict=True))
        return [by_text[candidate] for candidate in candidates]

    def inputs(self, request: ChatRequest, candidates: Sequence[str]) -> list[list[int]]:
        return reward_inputs(request, candidates, self._renderer, self._vocabulary, self._limit)

    def _shared(self, inputs: list[list[int]]) -> Tensor:
        """Run what all the inputs start with once, and the rest of each as a branch of it."""
        inputs = [self._to_last_real_token(ids) for ids in inputs]
        # Each input keeps its last token, at least, for its own branch.
        columns = zip(*(ids[:-1] for ids in inputs), strict=False)
        common = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        body = self._model.base_model
        if common == 0:
            ends = [run_packed(body, [Piece(Branches(), torch.tensor([ids]))]) for ids in inputs]
            hidden = torch.stack([output.last_hidden_state[0, -1] for output in ends])
        else:
            cache = Branches()
            run_packed(body, [Piece(cache, torch.tensor([inputs[0][:common]]))])
            rests = pad_sequence([torch.tensor(ids[common:]) for ids in inputs], batch_first=True)
            states = run_packed(body, [Piece(cache, rests)]).last_hidden_state.view(
                *rests.shape, -1
            )
            hidden = states[list(range(len(inputs))), [len(ids) - common - 1 for ids in inputs]]
        logits: Tensor = self._model.score(hidden)
        return logits

    def _apart(self, inputs: list[list[int]]) -> Tensor:
        pad, device = self._model.config.pad_token_id, self._model.device
        # Without a padding token, transformers cannot tell where a row ends.
        size = 1 if pad is None else max(1, _TOKENS_PER_BATCH // max(map(len, inputs)))
        logits = []
        for start in range(0, len(inputs), size):
            rows = [torch.tensor(ids, device=device) for ids in inputs[start : start + size]]
            ids = pad_sequence(rows, batch_first=True, padding_value=pad or 0)
            mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
            logits.append(self._model(input_ids=ids, attention_mask=mask).logits)
        return torch.cat(logits)

    def _to_last_real_token(self, ids: list[int]) -> list[int]:
        """A causal classifier's verdict is read at the last token that is not padding."""
        end = len(ids)
        while end > 1 and ids[end - 1] == self._model.config.pad_token_id:
            end -= 1
        return ids[:end]
