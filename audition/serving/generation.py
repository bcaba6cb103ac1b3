"""One request's candidates, from its prompt until the last of them stops."""

from concurrent.futures import Future

import torch

from audition.serving.completion import Completion, CompletionRequest, overflowed
from audition.serving.decoders import Cache
from audition.serving.sampling import Tensor, sample, with_repetition_penalty


class Generation:
    def __init__(self, request: CompletionRequest, cache: Cache) -> None:
        params, seed = request.params, request.seed
        self.future: Future[list[Completion]] = Future()
        self.cache = cache
        self.next_input = torch.tensor([request.prompt])
        self._prompt = self.next_input
        self._params, self._ending = params, request.ending
        self._on_tokens = request.on_tokens
        # Its own generator, drawn from for every candidate at every step, so that a seed gives the
        # same reply whatever else is in the batch.
        self._random = torch.Generator()
        self._random.seed() if seed is None else self._random.manual_seed(seed)
        self._live = torch.arange(params.best_of)
        self._generated = torch.empty(params.best_of, 0, dtype=torch.long)
        self._log_probabilities: list[list[float]] = [[] for _ in range(params.best_of)]
        self._completions: dict[int, Completion] = {}

    @property
    def width(self) -> int:
        """The number of candidates that are still being generated."""
        return len(self._live)

    def completions(self) -> list[Completion]:
        return [completion for _, completion in sorted(self._completions.items())]

    def advance(self, logits: Tensor) -> None:
        """Sample a token for each live candidate, and drop those that it finishes."""
        device, log_probabilities = logits.device, logits.log_softmax(-1)
        if (
            log_probabilities[:, 0].isnan().any()
        ):  # One that is NaN or infinite spoils its whole row.
            raise overflowed()
        scores = log_probabilities = log_probabilities.expand(self.width, -1)
        if self._params.repetition_penalty != 1:
            scores = self._repeats_penalised(logits)
        draws = torch.rand(self._params.best_of, generator=self._random)[self._live]
        tokens = sample(scores, self._generated.to(device), draws.to(device), self._params)[:, None]
        drawn = log_probabilities.gather(1, tokens)[:, 0].tolist()
        for candidate, log_probability in zip(self._live.tolist(), drawn, strict=True):
            self._log_probabilities[candidate].append(log_probability)
        self._generated = torch.cat((self._generated, tokens.cpu()), 1)
        self._drop_finished()
        self.next_input = self._generated[:, -1:]
        if self._on_tokens and self.width:
            self._on_tokens(self._generated[0].tolist())

    def _repeats_penalised(self, logits: Tensor) -> Tensor:
        """Apply the repetition penalty to the prompt's tokens and to each candidate's own."""
        seen = torch.cat((self._prompt.expand(self.width, -1), self._generated), 1)
        return with_repetition_penalty(
            logits.expand(self.width, -1), seen.to(logits.device), self._params.repetition_penalty
        )

    def _drop_finished(self) -> None:
        last_step = self._generated.shape[1] >= self._params.output_tokens
        going_on = []
        candidates = zip(self._live.tolist(), self._generated.tolist(), strict=True)
        for row, (candidate, ids) in enumerate(candidates):
            each = self._log_probabilities[candidate]
            if done := self._ending.completion(ids, sum(each), out_of_tokens=last_step):
                self._completions[candidate] = self._ending.trimmed(done, ids, each)
            else:
                going_on.append(row)
        if len(going_on) < self.width:
            rows = torch.tensor(going_on, dtype=torch.long)
            self._live, self._generated = self._live[rows], self._generated[rows]
            if going_on:
                self.cache.keep(rows)
