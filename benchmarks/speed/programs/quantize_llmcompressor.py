"""llmcompressor's `model_free_ptq`, with the scheme that Audition chose."""

import json

from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from llmcompressor import model_free_ptq
from working import megabytes, setup


def main(source: str, output: str, bits: int, group_size: int) -> None:
    weights = QuantizationArgs(
        num_bits=bits, symmetric=True, strategy="group", group_size=group_size
    )
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    ignored = ["lm_head", "model.embed_tokens"]
    model_free_ptq(source, f"{output}/artifact", scheme, ignore=ignored)
    print(json.dumps({"peak_mb": megabytes("VmHWM")}))


if __name__ == "__main__":
    main(**setup())
