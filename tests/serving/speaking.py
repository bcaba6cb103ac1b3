"""A real responder, on an engine that says what it is told to."""

from types import SimpleNamespace

from audition.serving.responder import Responder
from audition.submission import GenerationParams
from tests.support.scripted import variant_of


class Speaker:
    """Says its ids a token at a time, each request taking up where the last one ended."""

    def __init__(self, ids, end):
        self._ids, self._end, self.prompts = iter(ids), end, []

    async def complete(self, request):
        self.prompts.append(request.prompt)
        ids, ending = [], request.ending
        while True:
            ids = [*ids, next(self._ids, self._end)]
            if done := ending.completion(
                ids, 0, out_of_tokens=len(ids) == request.params.output_tokens
            ):
                return [ending.trimmed(done, ids, [0] * len(ids))] * request.params.best_of
            if request.on_tokens:
                request.on_tokens(ids)


def speaking(vocabulary, ids, **params):
    """Return a responder whose model says `ids` and then EOS, and its engine."""
    engine = Speaker(ids, vocabulary.tokenizer.eos_token_id)
    models = SimpleNamespace(
        engine=engine, vocabulary=vocabulary, known_ids=range(999), end_of_text=(), reward=None
    )
    variant = variant_of(formatter="tokenizer", generation_params=GenerationParams(**params))
    return Responder(models, variant), engine
