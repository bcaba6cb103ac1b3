"""Scores candidates with a sequence classifier."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import torch
from torch.nn.utils.rnn import pad_sequence

from audition.checkpoint.checking.labels import OPEN_TURN, Labels
from audition.checkpoint.reading.architecture import context_length
from audition.prompting.chat import ChatRequest
from audition.prompting.prompt import reward_inputs
from audition.prompting.rendering import Renderer
from audition.prompting.service_request import ServiceRequest
from audition.prompting.vocabulary import Vocabulary
from audition.serving import rope
from audition.serving.attention import Branches, Piece, Tail, Tensor
from audition.serving.networks import Network, shared_network
from audition.serving.prefixes import Prefixes, common_length
from audition.serving.prepacking import prepack
from audition.submission import FormatterChoice

MAX_REWARD_TOKENS = 4096
# Bounds the memory of a pass over the candidates.
_TOKENS_PER_BATCH = 4096
_AS_WRITTEN = Renderer(lambda chat: chat.prompt or "", whole_messages=False)
_PREPACKABLE_ENCODERS = ("bert", "roberta")


class RewardModel:
    def __init__(
        self,
        model: Any,
        vocabulary: Vocabulary,
        renderer: Renderer = _AS_WRITTEN,
        cache_bytes: int = 0,
    ) -> None:
        """Prepare the model. A causal one keeps up to `cache_bytes` of recent contexts' KV."""
        self._model, self._vocabulary, self._renderer = model, vocabulary, renderer
        self._network, self._prefixes = shared_network(model), Prefixes(cache_bytes)
        rope.forget_between_passes(model)
        if model.config.model_type in _PREPACKABLE_ENCODERS:
            prepack(model)
        self._weights = Labels.of(model.config.to_dict()).weights
        positions = context_length(model.config) or MAX_REWARD_TOKENS
        # RoBERTa's kind counts positions from just after the padding id.
        reserved = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", -1) + 1
        self._limit = min(positions - reserved, vocabulary.max_length, MAX_REWARD_TOKENS)

    def with_formatter(self, formatter: FormatterChoice) -> Self:
        """Return a reward model that has these weights and this cache, and another formatter."""
        other = copy(self)
        other._renderer = Renderer.of(formatter, self._vocabulary.chat_template)
        return other

    @torch.inference_mode()
    def score(
        self, request: ChatRequest, candidates: Sequence[str], caller: str = ""
    ) -> list[float]:
        distinct = list(dict.fromkeys(candidates))
        inputs = self.inputs(request, distinct)
        network = self._network
        logits = self._shared(network, inputs, caller) if network else self._apart(inputs)
        scores = logits @ logits.new_tensor(self._weights)
        by_text = dict(zip(distinct, scores.tolist(), strict=True))
        return [by_text[candidate] for candidate in candidates]

    def inputs(self, request: ChatRequest, candidates: Sequence[str]) -> list[list[int]]:
        renderer = self._renderer
        if getattr(self._model.config, OPEN_TURN, False):
            renderer = replace(renderer, template=None)  # Its prompt, and then the bare reply.
        if isinstance(request, ServiceRequest) and request.raw_prompt is not None:
            request, renderer = ChatRequest(prompt=request.raw_prompt), _AS_WRITTEN
        return reward_inputs(request, candidates, renderer, self._vocabulary, self._limit)

    def _shared(self, network: Network, inputs: list[list[int]], caller: str) -> Tensor:
        """Run what all the inputs start with once, and the rest of each as a tail of it."""
        inputs = [self._to_last_real_token(ids) for ids in inputs]
        # Each input keeps its last token, at least, for its own tail.
        context = inputs[0][: common_length(*(ids[:-1] for ids in inputs))]
        cache = Branches(self._prefixes.longest(context, caller))
        if new := context[cache.position :]:
            network([Piece(cache, torch.tensor([new]))])
            self._prefixes.remember(context, caller, cache.prefix)
        tails = [Piece(Tail(cache.prefix), torch.tensor([ids[len(context) :]])) for ids in inputs]
        size = max(1, _TOKENS_PER_BATCH // max(tail.tokens.numel() for tail in tails))
        return torch.cat([network(tails[at : at + size]) for at in range(0, len(tails), size)])

    def _apart(self, inputs: list[list[int]]) -> Tensor:
        pad, device = self._model.config.pad_token_id, self._model.device
        # Without a padding token, transformers cannot tell where a row ends. Under some ropes, a
        # long row would change the others' scores.
        alone = pad is None or rope.depends_on_length(self._model.config)
        size = 1 if alone else max(1, _TOKENS_PER_BATCH // max(map(len, inputs)))
        logits = []
        for start in range(0, len(inputs), size):
            rows = [torch.tensor(ids, device=device) for ids in inputs[start : start + size]]
            ids = pad_sequence(rows, batch_first=True, padding_value=pad or 0)
            mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
            logits.append(self._model(input_ids=ids, attention_mask=mask).logits)
        return torch.cat(logits).float()

    def _to_last_real_token(self, ids: list[int]) -> list[int]:
        """Drop trailing padding, since a causal classifier is read at its last real token."""
        end = len(ids)
        while end > 1 and ids[end - 1] == self._model.config.pad_token_id:
            end -= 1
        return ids[:end]
