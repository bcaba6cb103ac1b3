"""Holds the engine's replies against those of plain transformers' `generate`.

The reference is made to follow the ids that were served, and says at each step what it would have
chosen. So a near tie, at which either id is right, does not send the two apart for good.
"""

import copy
from contextlib import closing
from dataclasses import dataclass

import torch
import transformers

from audition.checkpoint.quantizing.packing import best_device
from audition.serving.completion import CompletionRequest, Ending
from audition.serving.decoders import decoder_for
from audition.serving.engine import TorchEngine
from audition.serving.loading import load_model
from audition.submission import GenerationParams

# In nats. Summing float32 in another order moves a logit by about a hundredth of this.
TOLERANCE = 3e-4
# Without `exact`, the fast path may round its layers to bfloat16.
ROUNDED_TOLERANCE = 0.05
REPLY_TOKENS = 6

_NEVER = Ending(lambda ids: " ".join(map(str, ids)), (), ())


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    best_of: int = 1
    greedy: bool = True
    tokens: int = REPLY_TOKENS


def text(length, seed=0):
    """Ids that are neither special to the tokenizer, nor a placeholder for an image."""
    return torch.randint(20, 500, (length,), generator=torch.Generator().manual_seed(seed)).tolist()


class Served:
    """An artifact in the service's own loader, decoder and engine."""

    def __init__(self, artifact, *, exact=True):
        model = load_model(artifact, "model").float()
        self.decoder = decoder_for(model, half=not exact, cache_bytes=10**8)

    def replies(self, *requests):
        """Each request's candidates. The requests are under way together."""
        with closing(TorchEngine(self.decoder, 64)) as engine:
            futures = [
                engine.generate(CompletionRequest(each.prompt, _params(each), 0, _Spelling()))
                for each in requests
            ]
            return [future.result() for future in futures]


class _Spelling:
    """In place of an `Ending`: a reply's text is its ids.

    The first of several candidates ends early, so that the others go on without its row.
    """

    def __init__(self):
        self._lengths = []

    def trimmed(self, completion, *_):
        return completion

    def completion(self, ids, log_probability, *, out_of_tokens):
        early = len(ids) == 3 and self._lengths.count(2) > 1 and 3 not in self._lengths
        self._lengths.append(len(ids))
        return _NEVER.completion(ids, log_probability, out_of_tokens=out_of_tokens or early)


def ids_of(completion):
    return [int(each) for each in completion.text.split()]


def assert_answers_like(reference, request, completions, tolerance=TOLERANCE):
    replies = [ids_of(completion) for completion in completions]
    assert len(replies) == request.best_of
    assert max(map(len, replies)) == request.tokens
    followed = []
    for completion, ids in sorted(zip(completions, replies, strict=True), key=lambda e: -len(e[1])):
        if followed[: len(ids)] != ids:
            followed, all_steps = ids, log_probabilities(reference, request.prompt, ids)
        steps = all_steps[: len(ids)]
        chosen = steps[range(len(ids)), ids]
        if request.greedy:
            behind = (steps.amax(-1) - chosen).max().item()
            assert behind < tolerance, f"served {ids}, not {steps.argmax(-1).tolist()}"
        error = abs(completion.mean_log_probability - chosen.mean().item())
        assert error < tolerance, f"the mean log probability of {ids} is off by {error:.2g}"


def log_probabilities(model, prompt, reply):
    """Of every token, at each step of the reply."""
    steps = []

    def follow(_, logits):
        steps.append(logits.log_softmax(-1).cpu())
        served = torch.tensor([reply[len(steps) - 1]], device=logits.device)
        return torch.nn.functional.one_hot(served, logits.shape[1])

    # Where the engine runs, since a GPU's top-k breaks ties in another order than a CPU's.
    model.to(best_device())
    # A copy, since a dynamic rope remembers the longest text that it has met.
    model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    model.generation_config = transformers.GenerationConfig()
    ids = torch.tensor([prompt], device=best_device())
    model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=len(reply),
        do_sample=False,
        use_cache=True,
        logits_processor=[follow],
    )
    return torch.cat(steps)


def _params(request):
    return GenerationParams(
        best_of=request.best_of,
        temperature=0 if request.greedy else 2,
        max_output_tokens=request.tokens,
    )
