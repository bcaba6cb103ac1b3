"""What either engine must do with an artifact: torch here, and a real vLLM in its own suite.

The expected values come from plain transformers, on the same artifact.
"""

import asyncio
import re
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import httpx
import pytest
import torch
import transformers
from prometheus_client.parser import text_string_to_metric_families

from audition.base.errors import AuditionError, RefusedError
from audition.prompting.service_request import ServiceRequest
from audition.records import Placement
from audition.serving.completion import CompletionRequest, Ending
from audition.submission import GenerationParams
from tests.support.artifacts import responding, stored
from tests.support.models import edit_json, load, logits, save, tiny, tokenizer
from tests.support.real_vllm import NEEDS_VLLM
from tests.support.stack import eventually

PROMPT = [1, 40, 300, 7, 99, 250, 18, 411, 65, 123, 77, 8]
CHAT = ServiceRequest().followed_by("User", "Hello")
# A reply's text is its ids, so that transformers can be given the same ones.
SPELLED = Ending(lambda ids: "".join(f"{id_} " for id_ in ids), (), ())
TOKENS, LONG = 24, 1500
# In nats. vLLM computes in bfloat16.
TOLERANCE = 0.2
NO_KERNEL = re.compile(r"Failed to find a kernel|no attribute 'cpu_gemm_wna16'")


def repo_in(folder):
    """A random model that never says a special token, with stop ids that it has no row for."""
    model = tiny(hidden_size=128, head_dim=32).bfloat16()
    model.lm_head.weight.data[:5] = 0
    words = tokenizer()
    words.add_special_tokens({"extra_special_tokens": ["<image_soft_token>"]})  # As in Gemma 3.
    save(model, folder, words)
    edit_json(folder / "generation_config.json", eos_token_id=[2, -1, 512], top_k=1)
    return folder


class Service:
    def __init__(self, responder, run, reference):
        self.responder, self.run, self.reference = responder, run, reference

    def asking(self, seed=None, ending=SPELLED, prompt=PROMPT, on_tokens=None, **params):
        params = GenerationParams(**{"max_output_tokens": TOKENS, **params})
        request = CompletionRequest(prompt, params, seed, ending, on_tokens=on_tokens)
        return self.responder._engine.complete(request)

    def complete(self, **options):
        return self.run(self.asking(**options))

    def reply(self, **changes):
        return self.run(self.responder.reply(CHAT.model_copy(update=changes)))

    def steps(self, ids, prompt=PROMPT):
        """transformers' logits before each of a reply's tokens."""
        return logits(self.reference, torch.tensor([prompt + ids]))[0, len(prompt) - 1 : -1]


class TorchService(Service):
    def __init__(self, *parts):
        super().__init__(*parts)
        self._tokens, decoder = 0, self.responder._engine._decoder
        step = decoder.step

        def counted(batch):
            self._tokens += sum(len(inputs) for _, inputs in batch)
            return step(batch)

        decoder.step = counted

    def work(self):
        """The number of requests that are being worked on, and of tokens generated so far."""
        return len(self.responder._engine._running), self._tokens


class VllmService(Service):
    def work(self):
        """The same, by vLLM's own metrics."""
        page = httpx.get(f"{self.responder._engine.url}/metrics", timeout=60).text
        found = {s.name: s.value for f in text_string_to_metric_families(page) for s in f.samples}
        busy = found["vllm:num_requests_running"] + found["vllm:num_requests_waiting"]
        return busy, found["vllm:generation_tokens_total"]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((engine, quantization), id=f"{engine}-{quantization}", marks=marks)
        for quantization in ("none", "w8", "w4")
        for engine, marks in (
            ("torch", [] if quantization == "none" else [pytest.mark.slow]),
            ("vllm", NEEDS_VLLM),
        )
    ],
)
def service(request, tmp_path_factory):
    (engine, quantization), work = request.param, tmp_path_factory.mktemp("contract")
    loading = responding(
        stored(repo_in(work / "repo"), work, quantization),
        engine=engine,
        generation_params=GenerationParams(
            max_input_tokens=128, max_output_tokens=LONG, best_of=4, stopping_words=[]
        ),
        # On a CPU, vLLM takes this share of the machine's memory.
        placement=Placement(gpu_class="any", gpu_count=1, bytes_per_gpu=1, engine_share=0.15),
    )
    with ExitStack() as held, asyncio.Runner() as runner:
        with pytest.MonkeyPatch.context() as patch, skipping_without_a_kernel():
            patch.setenv("VLLM_CPU_CI_ENV", "1")  # Or a CPU build compiles the model for minutes.
            responder = held.enter_context(loading)
        kind = VllmService if engine == "vllm" else TorchService
        service = kind(responder, runner.run, load(work / "artifact"))
        with skipping_without_a_kernel(responder._engine.last_words):
            service.complete(max_output_tokens=1)
        yield service


@contextmanager
def skipping_without_a_kernel(last_words=str):
    """vLLM's CPU builds have none for 8 bits. Without AVX-512, 4 bits fail at the first request."""
    try:
        yield
    except AuditionError as error:
        if found := NO_KERNEL.search(error.message + last_words()):
            pytest.skip(f"vLLM cannot multiply these weights on this processor: {found[0]}")
        raise


def ids_of(completion):
    return [int(each) for each in completion.text.split()]


def behind(steps, ids, rank=1):
    """How far the worst of the tokens lies below the `rank`th likeliest of its step."""
    return (steps.topk(rank).values[:, -1] - steps[range(len(ids)), ids]).max().item()


def test_a_greedy_reply_is_transformers_own(service):
    first, second = service.complete(temperature=0, best_of=2)
    ids = ids_of(first)
    assert (first, first.tokens, first.finish_reason) == (second, TOKENS, "length")
    assert behind(service.steps(ids), ids) < TOLERANCE


@pytest.mark.parametrize(
    ("params", "rank"),
    [({"top_k": 5}, 5), ({"top_k": 10**12, "top_p": 0.01}, 5), ({"min_p": 0.9}, 8)],
    ids=["top_k", "top_p", "min_p"],
)
def test_each_of_n_candidates_is_sampled_apart_and_scored_by_the_model(service, params, rank):
    completions = service.complete(seed=1, best_of=6, temperature=2, **params)
    assert len({each.text for each in completions}) == 6
    for each in completions:
        ids = ids_of(each)
        steps = service.steps(ids)
        assert behind(steps, ids, rank) < TOLERANCE
        mean = steps.log_softmax(-1)[range(TOKENS), ids].mean().item()
        assert each.mean_log_probability == pytest.approx(mean, abs=TOLERANCE / 4)


def test_a_trimmed_candidate_is_scored_by_the_tokens_that_it_keeps(service):
    def ten_words_to_a_sentence(ids):
        return "".join(f" {id_}{'' if n % 10 else '!'}" for n, id_ in enumerate(ids, 1))

    ending = Ending(ten_words_to_a_sentence, (), (), trims=True)
    for each in service.complete(seed=1, best_of=3, temperature=2, ending=ending):
        ids = [int(word.strip("!")) for word in each.text.split()]
        assert (len(ids), each.tokens, each.finish_reason) == (20, TOKENS, "length")
        mean = service.steps(ids).log_softmax(-1)[range(20), ids].mean().item()
        assert each.mean_log_probability == pytest.approx(mean, abs=TOLERANCE / 4)


def test_tokens_are_told_as_they_come_and_the_reply_is_the_same(service):
    told = []
    (streamed,) = service.complete(seed=1, on_tokens=told.append)
    (whole,) = service.complete(seed=1)
    assert (streamed.text, streamed.tokens) == (whole.text, TOKENS)
    assert streamed.mean_log_probability == pytest.approx(whole.mean_log_probability, abs=0.05)
    assert len(told) > 1
    assert all(ids == ids_of(whole)[: len(ids)] for ids in told)


def test_the_best_of_n_is_the_reply(service):
    reply = service.reply(max_tokens=8, seed=1)
    scores = [candidate.score for candidate in reply.candidates]
    assert len(set(scores)) == 4
    assert (reply.model_output, scores[0]) == (reply.candidates[0].text, max(scores))


def test_a_seed_repeats_its_candidates_and_shares_none_with_the_next(service):
    seeds = (1, 1, 2, -(2**63), 2**63 - 1, None, None)
    first, again, *others = ({c.text for c in service.complete(seed=s, best_of=3)} for s in seeds)
    assert first == again
    assert len(first.union(*others)) == 3 * (len(seeds) - 1)


def repetition(steps, prompt, ids):
    penalise = transformers.RepetitionPenaltyLogitsProcessor(2.0)
    seen = (torch.tensor([prompt + ids[:n]]) for n in range(len(ids)))
    return torch.cat([penalise(each, step[None]) for each, step in zip(seen, steps, strict=True)])


def counts(steps, ids):
    """How often the reply has had each token before each step. OpenAI's formula goes by this."""
    said = torch.nn.functional.one_hot(torch.tensor(ids), steps.shape[1])
    return said.cumsum(0) - said


@pytest.mark.parametrize(
    ("params", "penalised"),
    [
        ({"repetition_penalty": 2}, repetition),
        ({"presence_penalty": -2}, lambda steps, _, ids: steps + 2 * (counts(steps, ids) > 0)),
        ({"frequency_penalty": -1}, lambda steps, _, ids: steps + counts(steps, ids)),
    ],
    ids=["repetition", "presence", "frequency"],
)
def test_a_penalty_changes_the_reply_as_its_formula_says(service, params, penalised):
    # With many tokens, so that it matters whether those of the prompt are penalised.
    prompt = list(range(100, 220))
    (completion,) = service.complete(prompt=prompt, temperature=0, **params)
    ids = ids_of(completion)
    steps = service.steps(ids, prompt)
    assert behind(penalised(steps, prompt, ids), ids) < TOLERANCE < behind(steps, ids)


def test_a_stop_token_ends_the_reply_and_the_engines_work(service):
    ids = ids_of(*service.complete(temperature=0))
    count, (_, before) = ids.index(ids[5]), service.work()
    ending = replace(SPELLED, stop_ids={ids[5]})
    (stopped,) = service.complete(temperature=0, ending=ending, max_output_tokens=LONG)
    assert (ids_of(stopped), stopped.tokens) == (ids[:count], count + 1)
    assert stopped.finish_reason == "stop"
    assert service.work()[1] - before < LONG / 2


def test_a_stop_word_ends_the_reply_and_the_engines_work(service):
    greedy = {"sampling": {"temperature": 0}}
    text, (_, before) = service.reply(max_tokens=TOKENS, **greedy).model_output, service.work()
    word = re.findall(r"[ -~]{4}", text)[-1]
    # vLLM takes only four, unless it is told otherwise.
    stopped = service.reply(stop=[f"never {n}" for n in range(63)] + [word], **greedy)
    assert (stopped.model_output, stopped.finish_reason) == (text.partition(word)[0], "stop")
    assert service.work()[1] - before < LONG / 2


def test_a_cancelled_request_is_no_longer_worked_on(service):
    _, before = service.work()

    async def give_up():
        asking = asyncio.ensure_future(service.asking(best_of=4, max_output_tokens=LONG))
        while not (asking.done() or service.work()[1] > before):
            await asyncio.sleep(0.01)
        assert asking.cancel()
        await asyncio.wait([asking])

    service.run(give_up())
    # Its candidates cannot end by themselves before LONG tokens each.
    assert len(service.complete()) == 1
    eventually(lambda: service.work()[0] == 0)
    assert service.work()[1] - before < LONG


def test_a_token_without_an_embedding_is_refused_and_the_engine_lives_on(service):
    with pytest.raises(RefusedError, match=r"tokenizer_mismatch.*<image_soft_token>"):
        service.reply(raw_prompt="Look: <image_soft_token>")
    as_text = CHAT.followed_by("User", "<image_soft_token>").model_copy(update={"max_tokens": 2})
    assert service.run(service.responder.reply(as_text)).output_tokens == 2
