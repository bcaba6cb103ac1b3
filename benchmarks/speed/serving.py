"""The torch engine: beside its peers, on a chat's next turn, and with several users."""

import sys
from collections.abc import Callable

from benchmarks.speed.figures import Figure, Measures, in_turn, ratios
from benchmarks.speed.programs.working import OUTPUT_TOKENS
from benchmarks.speed.workshop import Workshop

PROMPT_TOKENS, BEST_OF, REWARD_CONTEXT, USERS = 512, 16, 256, 4
SHARED_TOKENS = round(0.9 * PROMPT_TOKENS)


def generate(shop: Workshop, rounds: int) -> list[Figure]:
    exported = shop.openvino_model
    with (
        shop.worker(None, "reply_audition.py", model=shop.artifact, best_of=BEST_OF) as ours,
        shop.worker("openvino", "reply_openvino.py", model=exported, best_of=BEST_OF) as openvino,
        shop.worker(
            "transformers", "reply_transformers.py", model=shop.source, best_of=BEST_OF
        ) as plain,
    ):
        # Ours in the middle, so that it is next to each peer in every round.
        first, we, second = in_turn(rounds, *(_cold(shop, w) for w in (openvino, ours, plain)))
    return [
        Figure("Audition, s", we["seconds"]),
        Figure("openvino-genai, s", first["seconds"]),
        Figure("transformers, s", second["seconds"]),
        Figure("Audition / openvino-genai", ratios(we["seconds"], first["seconds"]), at_most=1),
        Figure("transformers / Audition", ratios(second["seconds"], we["seconds"]), at_least=5),
        Figure("Audition, peak MB", we["peak_mb"]),
        Figure("transformers, peak MB", second["peak_mb"]),
        Figure(
            "Audition / transformers, peak", ratios(we["peak_mb"], second["peak_mb"]), at_most=1
        ),
    ]


def reply(shop: Workshop, rounds: int) -> list[Figure]:
    setup = {"best_of": BEST_OF, "reward": shop.classifier(REWARD_CONTEXT + OUTPUT_TOKENS)}
    with (
        shop.worker("openvino", "reply_openvino.py", model=shop.openvino_model, **setup) as peer,
        shop.worker(None, "reply_audition.py", model=shop.artifact, **setup) as ours,
    ):
        we, they = in_turn(rounds, _cold(shop, ours), _cold(shop, peer))
    return [
        Figure("Audition, s", we["seconds"]),
        Figure("openvino-genai and transformers, s", they["seconds"]),
        Figure("Peers / Audition", ratios(they["seconds"], we["seconds"]), at_least=2),
    ]


def next_turn(shop: Workshop, rounds: int) -> list[Figure]:
    setup = {"model": shop.artifact, "reward": shop.classifier(1024), "best_of": BEST_OF}
    with shop.worker(None, "reply_audition.py", **setup) as ours:

        def continued(number: int) -> Measures:
            ours(prompts=[shop.prompt(rounds + number, SHARED_TOKENS)])
            return ours(prompts=[shop.prompt(rounds + number, PROMPT_TOKENS)])

        cold, warm = in_turn(rounds, _cold(shop, ours), continued)
    return [
        Figure("Cold, s", cold["seconds"]),
        Figure("Next turn, s", warm["seconds"]),
        Figure("Next turn / cold", ratios(warm["seconds"], cold["seconds"])),
        Figure(
            "Prompt tokens computed by the model",
            warm["prompt_tokens"],
            at_most=PROMPT_TOKENS - SHARED_TOKENS,
        ),
        Figure("Context tokens computed by the reward model", warm["reward_context_tokens"]),
        Figure("The same, cold", cold["reward_context_tokens"]),
    ]


def users(shop: Workshop, rounds: int) -> list[Figure]:
    # With no cache, both sides can have the same prompts.
    setup = {"model": shop.artifact, "best_of": 4, "prefix_cache_mb": 0}
    with shop.worker(None, "reply_audition.py", **setup) as ours:

        def asking(number: int, together: bool) -> Measures:
            prompts = [shop.prompt(USERS * number + n, PROMPT_TOKENS) for n in range(USERS)]
            return _checked(ours(prompts=prompts, together=together), USERS * 4)

        asking(rounds, True)
        at_once, apart = in_turn(rounds, lambda n: asking(n, True), lambda n: asking(n, False))
    return [
        Figure("At once, s", at_once["seconds"]),
        Figure("One after another, s", apart["seconds"]),
        Figure("Gain in throughput", ratios(apart["seconds"], at_once["seconds"]), at_least=1.5),
    ]


def _cold(shop: Workshop, worker: Callable[..., Measures]) -> Callable[[int], Measures]:
    """Warms the worker up. Each round then has a prompt that no cache has seen."""
    worker(prompts=[shop.prompt(-1, PROMPT_TOKENS)])
    return lambda number: _checked(worker(prompts=[shop.prompt(number, PROMPT_TOKENS)]), BEST_OF)


def _checked(measures: Measures, candidates: int) -> Measures:
    # Two prompts may start with the same word by chance.
    whole_prompt = 0 <= PROMPT_TOKENS - measures["prompt_tokens"] <= 2
    if not whole_prompt or measures["generated"] != candidates * OUTPUT_TOKENS:
        sys.exit(f"A side did other work than was set: {measures}")
    return measures
