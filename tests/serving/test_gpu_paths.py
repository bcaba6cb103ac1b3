"""What the engine does only on a GPU, with tensors and faults that stand in for CUDA's."""

import asyncio

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from audition.checkpoint.checking.placement import REWARD_BYTES
from audition.serving.attention import Branches, Prefix, Tail
from audition.serving.completion import CompletionRequest, Ending
from audition.serving.decoders import SharedDecoder, decoder_for
from audition.serving.engine import TorchEngine
from audition.serving.networks import shared_network
from audition.serving.prefixes import Prefixes
from audition.serving.reward import MAX_REWARD_TOKENS
from audition.submission import GenerationParams
from tests.support.models import IDS, tiny


class NotOnCpu(torch.Tensor):
    is_cpu = False


class AttentionCalls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is scaled_dot_product_attention:
            self.calls.append((*args, kwargs))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("window", [None, 100])
@pytest.mark.parametrize("known", [0, 37])
@pytest.mark.parametrize("kv_heads", [1, 2, 6])
def test_a_gpus_attention_gives_what_the_cpus_does(kv_heads, known, window):
    torch.manual_seed(0)
    query, kv = torch.randn(6, 600, 16), torch.randn(2, kv_heads, known + 600, 16)
    prefix, new = Prefix(known, {0: kv[:, :, :known]}), kv[:, :, known:]
    with AttentionCalls() as seen:
        got = Branches(prefix).attend(0, query.as_subclass(NotOnCpu), new, 0.25, window)
    assert not any(options["enable_gqa"] for *_, options in seen.calls)
    wanted = Tail(prefix).attend(0, query, new, 0.25, window)
    torch.testing.assert_close(got.as_subclass(torch.Tensor), wanted)


def test_a_gpu_gets_attention_calls_that_its_memory_efficient_kernel_takes():
    heads, tokens = 32, MAX_REWARD_TOKENS
    with torch.device("meta"):  # In the layout that transformers gives.
        query = torch.empty(tokens, heads, 64).transpose(0, 1)
        kv = torch.empty(2, 8, tokens, 64)
    with AttentionCalls() as seen:
        assert Branches().attend(0, query, kv, 0.125, None).shape == (tokens, heads, 64)
    assert seen.calls
    for block, keys, values, mask, _ in seen.calls:
        # The conditions of torch's `can_use_mem_efficient_attention` that a caller decides.
        assert {(each.dim(), *each.shape[:2]) for each in (block, keys, values)} == {(4, 1, heads)}
        assert {each.stride(-1) for each in (block, keys, values, mask)} == {1}
        assert mask.shape == (block.shape[2], keys.shape[2])
        # A card that lacks the kernel holds the scores and their softmax, in float32.
        assert 2 * 4 * heads * mask.numel() < REWARD_BYTES / 3


@torch.inference_mode()
def test_a_remembered_prompts_logits_are_sampled_on_the_models_device():
    prefixes, network = Prefixes(10**6), shared_network(tiny())
    SharedDecoder(network, prefixes, torch.device("cpu")).step([(Branches(), IDS)])
    assert prefixes.exactly(IDS[0].tolist(), "").logits.is_cpu
    (logits,) = SharedDecoder(network, prefixes, torch.device("meta")).step([(Branches(), IDS)])
    assert logits.is_meta


def fail_a_forward_pass(engine):
    params = GenerationParams(best_of=1, max_output_tokens=1)
    engine.generate(CompletionRequest([10**6], params, 0, Ending(str, (), ()))).result()


def fail_a_ranking(engine):
    asyncio.run(engine.compute([].pop))


@pytest.mark.parametrize("fail", [fail_a_forward_pass, fail_a_ranking])
@pytest.mark.parametrize("is_lost", [True, False])
def test_an_error_ends_the_engine_only_if_the_gpu_is_lost(fail, is_lost, monkeypatch):
    def synchronize():
        if is_lost:
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

    engine = TorchEngine(decoder_for(tiny()), 4)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    with pytest.raises(IndexError):
        fail(engine)
    assert engine.alive != is_lost
    assert ("illegal memory access" in engine.last_words()) == is_lost
    engine.close()
