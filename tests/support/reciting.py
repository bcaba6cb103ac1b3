"""Tokenizers for any chat template, and a model and an engine that say what they are told to."""

import asyncio

import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from audition.prompting.chat import ChatRequest
from audition.prompting.prompt import build_prompt
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.serving.candidates import Candidates, ending_for
from audition.submission import GenerationParams
from tests.support.models import tiny

HELLO = ChatRequest().followed_by("User", "Hello")


def byte_tokenizer(template, special=(), ordinary=(), eos="</s>"):
    """A token for each byte, and BOS before plain text."""
    words = ["<s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    backend.add_special_tokens(["<s>", eos, *special])
    backend.add_tokens([AddedToken(word, normalized=False) for word in ordinary])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token=eos, chat_template=template
    )


def reciting(ids):
    """A model that says `ids` in turn, whatever it is asked."""
    model = tiny()
    with torch.no_grad():
        for weight in (*model.model.layers.parameters(), model.lm_head.weight):
            weight.zero_()
        embeddings = model.model.embed_tokens.weight
        embeddings[:] = torch.eye(64)[0]
        for place, id_ in enumerate(ids):
            model.lm_head.weight[id_, place] = 10
            embeddings[id_] = torch.eye(64)[place + 1]
    return model


class Reciter:
    """Says each script in turn, a token at a time, and notes what it was asked to continue."""

    def __init__(self, vocabulary, *scripts):
        self._vocabulary, self._scripts, self.prompts = vocabulary, list(scripts), []

    async def complete(self, request):
        params, ending = request.params, request.ending
        self.prompts.append(self._vocabulary.continuation(request.prompt))
        ids = self._vocabulary.encode(self._scripts.pop(0))
        for count in range(1, len(ids) + 1):
            is_last = count == params.output_tokens
            if done := ending.completion(ids[:count], -count, out_of_tokens=is_last):
                return [done]
        raise AssertionError("The script ran out before the reply ended.")


def recited(tokenizer, *scripts, formatter="tokenizer", stop=(), request=HELLO, **params):
    """The reply that a service makes of these scripts, and the texts that the engine continued."""
    vocabulary = Vocabulary(tokenizer)
    renderer = Renderer.of(formatter, vocabulary.chat_template)
    engine, ending = Reciter(vocabulary, *scripts), ending_for(vocabulary, renderer, (), stop)
    params = GenerationParams(**{"max_input_tokens": 9000, **params})
    prompt = build_prompt(request, renderer, vocabulary, params.input_tokens)
    (reply,) = asyncio.run(Candidates(engine, vocabulary, ending, params, "").after(prompt, None))
    return reply, engine.prompts
