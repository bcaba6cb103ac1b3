"""transformers' `generate`, on the source's weights in float32."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from working import OUTPUT_TOKENS, TOP_K, serve, setup


def main(model: str, best_of: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model)
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    options = {"do_sample": True, "top_k": TOP_K, "num_return_sequences": best_of}

    def work(prompts: list[str]) -> dict[str, float]:
        inputs = tokenizer(prompts, return_tensors="pt")
        length = inputs.input_ids.shape[1]
        whole = loaded.generate(
            **inputs, max_new_tokens=OUTPUT_TOKENS, eos_token_id=None, **options
        )
        tokenizer.batch_decode(candidates := whole[:, length:])
        return {"generated": candidates.numel(), "prompt_tokens": length}

    serve(work)


if __name__ == "__main__":
    main(**setup())
