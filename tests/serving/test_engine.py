import copy
import threading
from functools import partial

import pytest
import torch
from transformers import RepetitionPenaltyLogitsProcessor

from audition.base.errors import PermanentError
from audition.serving.completion import CompletionRequest, Ending
from audition.serving.decoders import PlainDecoder, SharedDecoder, decoder_for
from audition.serving.engine import TorchEngine
from audition.serving.loading import load_model
from audition.serving.networks import SHARED_ARCHITECTURES
from audition.submission import GenerationParams
from tests.support.models import IDS, conversion, load, logits, save, tiny

PROMPT = IDS[0].tolist()
PLAIN_ARCHITECTURES = ["gemma2", "mamba", "minimax", "mixtral", "opt"]


def spelt(ids):
    return "".join(f"<{id_}>" for id_ in ids)


def ids_of(completion):
    return [int(part) for part in completion.text.replace("<", " ").replace(">", " ").split()]


class Watched:
    """A decoder that notes the shapes of each step's inputs, and can be held between steps."""

    def __init__(self, decoder):
        self.new_cache, self._decoder = decoder.new_cache, decoder
        self.steps, self.go, self.entered = [], threading.Event(), threading.Event()
        self.go.set()

    def step(self, work):
        self.entered.set()
        self.go.wait()
        self.steps.append([tuple(tokens.shape) for _, tokens in work])
        return self._decoder.step(work)


@pytest.fixture
def start():
    engines = []

    def start(model=None, capacity=64):
        decoder = Watched(decoder_for(model or tiny()))
        engines.append(TorchEngine(decoder, capacity))
        return engines[-1], decoder

    yield start
    for engine in engines:
        engine.close()


def generate(engine, seed=0, prompt=PROMPT, stop_ids=(), stop_words=(), **params):
    params = GenerationParams(**{"best_of": 4, "max_output_tokens": 12, **params})
    return engine.generate(
        CompletionRequest(prompt, params, seed, Ending(spelt, stop_ids, stop_words))
    )


@torch.inference_mode()
def assert_decodes_like(reference, decoder, steps=10):
    """Two prompts in one batch, the second joining late, with candidates dropped on the way."""
    random = torch.Generator().manual_seed(0)
    caches, pending, so_far = [decoder.new_cache()], [IDS], [IDS]
    for step in range(steps):
        if step == 2:
            caches, pending, so_far = (
                [*caches, decoder.new_cache()],
                [*pending, IDS[:, :3]],
                [*so_far, IDS[:, :3]],
            )
        for n, got in enumerate(decoder.step(list(zip(caches, pending, strict=True)))):
            torch.testing.assert_close(got, logits(reference, so_far[n])[:, -1], atol=2e-4, rtol=0)
            so_far[n] = so_far[n].expand(4, -1) if len(so_far[n]) == 1 else so_far[n]
            if step == 5:
                caches[n].keep(rows := torch.tensor([3, 1]))
                so_far[n] = so_far[n][rows]
            pending[n] = torch.randint(5, 500, (len(so_far[n]), 1), generator=random)
            so_far[n] = torch.cat((so_far[n], pending[n]), 1)


@pytest.mark.parametrize("kind", [*sorted(SHARED_ARCHITECTURES), *PLAIN_ARCHITECTURES])
def test_logits_match_transformers_on_either_path(kind):
    decoder = decoder_for(tiny(kind))
    assert type(decoder) is (PlainDecoder if kind in PLAIN_ARCHITECTURES else SharedDecoder)
    assert_decodes_like(tiny(kind), decoder)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("llama", {"hidden_act": "gelu"}),
        ("llama", {"num_key_value_heads": 4}),
        ("llama", {"num_key_value_heads": 1}),
        ("qwen3", {"num_key_value_heads": 4}),
        ("gpt2", {}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4}}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
        ("qwen3", {"attention_bias": True, "head_dim": 32}),
    ],
)
def test_logits_match_with_trained_gains_and_biases(kind, changes):
    def trained():
        model = tiny(kind, **changes)
        for vector in (each for each in model.parameters() if each.ndim == 1):
            vector.data += 0.3 * torch.randn_like(vector)
        return model

    assert_decodes_like(trained(), decoder_for(trained()))


def test_logits_still_match_after_the_cache_has_grown():
    assert_decodes_like(tiny(), decoder_for(tiny()), steps=140)


@pytest.mark.parametrize("profile", ["w8", "w4", "none"])
def test_the_engine_serves_the_stored_weights(profile, tmp_path, no_gpu):
    artifact = conversion(
        save(tiny().bfloat16(), tmp_path / "repo"), tmp_path / "work", profile
    ).write()
    assert_decodes_like(load(artifact), decoder_for(load_model(artifact, "model").cpu().float()))


@pytest.mark.parametrize("penalty", [1.0, 0.5, 1.3])
def test_greedy_replies_and_their_scores_match_transformers(penalty, start):
    options = {"repetition_penalty": penalty}
    completion, _ = generate(start()[0], temperature=0, best_of=2, **options).result()
    expected = tiny().generate(
        IDS, do_sample=False, max_new_tokens=12, eos_token_id=None, **options
    )
    assert ids_of(completion) == expected[0, len(PROMPT) :].tolist()
    log_probabilities = logits(tiny(), expected)[0, len(PROMPT) - 1 : -1].log_softmax(-1)
    mean = log_probabilities.gather(1, expected[0, len(PROMPT) :, None]).mean().item()
    assert completion.mean_log_probability == pytest.approx(mean, abs=1e-4)


def test_the_prompt_runs_once_and_finished_candidates_leave_the_batch(start):
    engine, decoder = start()
    done = generate(engine, stop_ids=range(0, 512, 5), best_of=16, max_output_tokens=30).result()
    lengths = [len(ids_of(c)) for c in done]
    assert len(set(lengths)) > 3
    assert decoder.steps[0] == [(1, len(PROMPT))]
    still_going = [sum(length >= step for length in lengths) for step in range(1, 30)]
    assert decoder.steps[1:] == [[(count, 1)] for count in still_going if count]


@pytest.mark.parametrize("kind", ["llama", "opt"])
def test_with_top_k_1_and_penalties_all_candidates_are_equal(kind, start):
    engine, _ = start(tiny(kind, tie_word_embeddings=True))
    options = {"top_k": 1, "best_of": 8, "max_output_tokens": 40}
    penalised = generate(engine, presence_penalty=2, frequency_penalty=2, **options).result()
    (text,) = {completion.text for completion in penalised}
    assert text != generate(engine, **options).result()[0].text


def test_the_repetition_penalty_follows_each_candidate_as_others_finish(start):
    options = {"top_k": 2, "best_of": 8, "repetition_penalty": 0.8, "stop_ids": range(0, 512, 7)}
    replies = [ids_of(each) for each in generate(start()[0], **options).result()]
    assert len({len(reply) for reply in replies}) > 1
    penalise = RepetitionPenaltyLogitsProcessor(0.8)
    for reply in replies:
        ids = torch.tensor([PROMPT + reply])
        rows = logits(tiny(), ids)
        for at in range(len(PROMPT), ids.shape[1]):
            assert ids[0, at] in penalise(ids[:, :at], rows[:, at - 1]).topk(2).indices


def test_a_seed_repeats_a_reply_alone_or_in_a_crowd(start):
    engine, decoder = start()
    ask = partial(generate, engine, stop_ids=range(0, 512, 17))

    def texts(future):
        return [completion.text for completion in future.result()]

    alone = texts(ask(seed=7))
    decoder.go.clear()
    crowd = [
        ask(seed=1, prompt=PROMPT[:4]),
        ask(seed=7),
        ask(seed=8),
    ]
    decoder.go.set()
    assert texts(crowd[1]) == alone != texts(crowd[2])
    assert len(set(alone)) == 4
    assert max(map(len, decoder.steps)) == 3
    assert texts(ask(seed=None)) != texts(ask(seed=None))


def test_requests_beyond_the_batchs_capacity_wait_their_turn(start):
    engine, decoder = start(capacity=8)
    decoder.go.clear()
    futures = [generate(engine) for _ in range(5)]
    decoder.go.set()
    assert [len(future.result()) for future in futures] == [4] * 5
    assert max(map(len, decoder.steps)) == 2


def test_a_cancelled_request_leaves_the_batch(start):
    engine, decoder = start()
    decoder.go.clear()
    abandoned = generate(engine, max_output_tokens=1000)
    decoder.entered.wait()
    abandoned.cancel()
    decoder.go.set()
    generate(engine).result()
    assert len(decoder.steps) == 1 + 12


def test_a_stopping_word_that_spans_tokens_is_cut_from_the_reply(start):
    whole = generate(start()[0], temperature=0, best_of=1).result()[0].text
    first, second, third = ids_of(generate(start()[0], temperature=0, best_of=1).result()[0])[3:6]
    word = f"{first}><{second}><{str(third)[0]}"
    (cut,) = generate(start()[0], stop_words=["never", word], temperature=0, best_of=1).result()
    assert cut.text == whole[: whole.index(word)]


def test_a_request_that_fails_does_not_take_the_engine_with_it(start):
    model = tiny()
    broken = copy.deepcopy(model)
    broken.lm_head.weight.data[0, 0] = torch.nan
    with pytest.raises(PermanentError, match="weights_not_finite"):
        generate(start(broken)[0]).result()
    engine, _ = start(model)
    with pytest.raises(IndexError):
        generate(engine, prompt=[10**6]).result()
    assert len(generate(engine).result()) == 4
