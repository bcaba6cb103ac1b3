"""A service's responder, with its default settings, but for never stopping a candidate early."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from working import OUTPUT_TOKENS, TOP_K, serve, setup

from audition.prompting.service_request import ServiceRequest
from audition.serving import networks
from audition.serving.attention import Branches, Pass
from audition.serving.completion import Ending
from audition.serving.models import LoadedModels
from audition.serving.responder import Responder
from audition.serving.spec import EngineSpec, Variant

# In the order of their passes: the prompts' tokens that were computed, and the replies'.
prefills: list[int] = []
decoded: list[int] = []


class CountedPass(Pass):
    def finish(self) -> None:
        for piece in self._pieces:
            if isinstance(piece.cache, Branches):
                (decoded if piece.cache.branched else prefills).append(piece.tokens.numel())
        super().finish()


def responder_for(
    model: str, best_of: int, reward: str | None = None, **fields: object
) -> Responder:
    bare = dict.fromkeys(("memory_template", "prompt_template", "response_template"), "")
    bare["user_template"] = "{message}"
    uris = {"model_uri": Path(model).as_uri(), "reward_uri": reward and Path(reward).as_uri()}
    variant = Variant(
        submission_id="bench_v1",
        epoch=1,
        secret_digest="",
        formatter=bare,
        reward_formatter=bare,
        generation_params={"best_of": best_of, "top_k": TOP_K, "max_output_tokens": OUTPUT_TOKENS},
    )
    with ThreadPoolExecutor(1) as loader:  # As the server loads it.
        models = loader.submit(LoadedModels, EngineSpec(**uris, **fields), Path()).result()
    responder = models.responder(variant)
    responder._ending = Ending(responder._ending.decode, (), ())
    return responder


def main() -> None:
    networks.Pass = CountedPass
    responder = responder_for(**setup())

    async def replies(prompts: list[str], together: bool) -> int:
        asked = [responder.reply(ServiceRequest().followed_by("User", text)) for text in prompts]
        answers = await asyncio.gather(*asked) if together else [await each for each in asked]
        return sum(len(answer.candidates) for answer in answers)

    def work(prompts: list[str], together: bool = False) -> dict[str, float]:
        prefills.clear(), decoded.clear()
        candidates = asyncio.run(replies(prompts, together))
        # A candidate's last token is sampled, and never fed back.
        counts = {"generated": sum(decoded) + candidates, "prompt_tokens": prefills[0]}
        return counts | {"reward_context_tokens": sum(prefills[len(prompts) :])}

    serve(work)


if __name__ == "__main__":
    main()
