import pytest
import torch

from audition.prompting.chat import ChatRequest
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.serving.attention import Prefix
from audition.serving.decoders import decoder_for
from audition.serving.networks import SHARED_ARCHITECTURES
from audition.serving.prefixes import Prefixes
from audition.serving.reward import RewardModel
from tests.support.models import logits, tiny, tokenizer

ROOM = 10**6
CHAT = torch.randint(5, 500, (1, 200), generator=torch.Generator().manual_seed(0))


def counting_tokens(model):
    fed = []
    model.base_model.wte.register_forward_hook(lambda _, ids, out: fed.append(ids[0].numel()))
    return fed


def prefix_of(ids):
    """Four bytes a token."""
    return Prefix(len(ids), {0: torch.tensor(ids, dtype=torch.float32).view(1, 1, -1, 1)})


def remembering(limit, *prompts):
    prefixes = Prefixes(limit)
    for ids in prompts:
        prefixes.remember(ids, "", prefix_of(ids))
    return prefixes


@torch.inference_mode()
@pytest.mark.parametrize("kind", sorted(SHARED_ARCHITECTURES))
def test_a_prompt_gives_the_same_logits_whatever_was_asked_before(kind):
    decoder, edited = decoder_for(tiny(kind), cache_bytes=ROOM), CHAT.clone()
    edited[0, 70] += 1
    for prompt in (CHAT[:, :100], CHAT, CHAT, edited, CHAT[:, :30], CHAT[:, :1], CHAT):
        cache, tokens = decoder.new_cache(), torch.tensor([[7], [8]])
        expected = logits(tiny(kind), torch.cat((prompt.expand(2, -1), tokens), 1))
        (first,), (second,) = decoder.step([(cache, prompt)]), decoder.step([(cache, tokens)])
        torch.testing.assert_close(first, expected[:1, -2], atol=2e-4, rtol=0)
        torch.testing.assert_close(second, expected[:, -1], atol=2e-4, rtol=0)


@torch.inference_mode()
@pytest.mark.parametrize(("room", "expected"), [(ROOM, [180, 20]), (0, [180, 200, 200])])
def test_the_next_turn_computes_only_what_is_new(room, expected):
    fed = counting_tokens(model := tiny("gpt2"))
    decoder = decoder_for(model, cache_bytes=room)
    for prompt in (CHAT[:, :180], CHAT, CHAT):
        decoder.step([(decoder.new_cache(), prompt)])
    assert fed == expected


@torch.inference_mode()
def test_one_callers_prompts_save_another_nothing():
    fed = counting_tokens(model := tiny("gpt2"))
    decoder = decoder_for(model, cache_bytes=ROOM)
    for caller, prompt in (("a", CHAT[:, :180]), ("b", CHAT), ("c", CHAT), ("a", CHAT)):
        decoder.step([(decoder.new_cache(caller), prompt)])
    assert fed == [180, 200, 200, 20]


@torch.inference_mode()
def test_a_prompt_sent_again_gives_the_very_same_logits():
    decoder, turns = decoder_for(tiny(), half=True, cache_bytes=ROOM), []
    for cache in (decoder.new_cache(), decoder.new_cache()):
        steps = [decoder.step([(cache, tokens)])[0] for tokens in (CHAT, torch.tensor([[7], [8]]))]
        turns.append(torch.cat(steps))
    assert turns[0].equal(turns[1])


def test_a_causal_reward_model_computes_only_what_is_new_to_the_same_scores():
    fed = counting_tokens(model := tiny("gpt2", labels=1))
    parts = (Vocabulary(tokenizer()), Renderer.of("pygmalion", None))
    cached, cold = RewardModel(model, *parts, ROOM), RewardModel(tiny("gpt2", labels=1), *parts)
    first = ChatRequest(memory="Sells books. " * 20).followed_by("User", "Hello")
    second, candidates = first.followed_by("Bot", "Hi").followed_by("User", "So"), [" 1", " 2"]
    cached.score(first, candidates)
    assert cached.score(second, candidates) == pytest.approx(
        cold.score(second, candidates), abs=1e-4
    )
    before, after = (len(cold.inputs(request, [" 1"])[0]) - 1 for request in (first, second))
    assert fed[0] == before > 100
    assert fed[2] <= after - before + 1
    cached.score(second, candidates, "another caller")
    assert fed[4] == after


def test_the_least_recently_used_prompt_makes_room():
    prefixes = remembering(24, [1, 1], [2, 2], [3, 3])
    assert prefixes.longest([1, 1, 9], "").layers[0].flatten().tolist() == [1, 1]
    prefixes.remember([4, 4], "", prefix_of([4, 4]))
    assert [prefixes.longest([n, n], "").length for n in (1, 2, 3, 4)] == [2, 0, 2, 2]
    assert prefixes.size == 24


def test_a_turn_takes_the_place_of_the_one_before_it():
    assert remembering(ROOM, [1, 2], [1, 2, 3], [1, 2, 3, 4]).size == 16


def test_a_prompt_too_large_for_the_cache_drives_nothing_out():
    assert remembering(8, [1], [2, 2, 2]).longest([1], "").length == 1


def test_the_number_of_prompts_is_bounded_too():
    assert remembering(ROOM, *([n] for n in range(1000))).size == 256 * 4
