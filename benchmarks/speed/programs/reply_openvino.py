"""openvino-genai and, if it is given one, a transformers classifier over one padded batch."""

from collections.abc import Callable

import openvino_genai
from working import OUTPUT_TOKENS, TOP_K, serve, setup


def ranker(folder: str) -> Callable[[list[str]], int]:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, truncation_side="left")
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)

    @torch.inference_mode()
    def best(texts: list[str]) -> int:
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return int(model(**batch, use_cache=False).logits.argmax())

    return best


def main(model: str, best_of: int, reward: str | None = None) -> None:
    pipeline, best = openvino_genai.LLMPipeline(model, "CPU"), reward and ranker(reward)
    tokenizer = pipeline.get_tokenizer()
    config = openvino_genai.GenerationConfig(
        max_new_tokens=OUTPUT_TOKENS,
        ignore_eos=True,
        do_sample=True,
        top_k=TOP_K,
        num_return_sequences=best_of,
    )

    def work(prompts: list[str]) -> dict[str, float]:
        (prompt,) = prompts
        ids = tokenizer.encode(prompt).input_ids
        candidates = pipeline.generate(ids, config).tokens
        texts = tokenizer.decode(candidates)
        if best:
            best([prompt + text for text in texts])
        return {"generated": sum(map(len, candidates)), "prompt_tokens": ids.get_size()}

    serve(work)


if __name__ == "__main__":
    main(**setup())
