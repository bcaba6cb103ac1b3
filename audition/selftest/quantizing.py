"""Checks each quantization, and the quality gate's measurement."""

from pathlib import Path

import numpy as np
import torch
from compressed_tensors.compressors import unpack_from_int32
from safetensors.torch import load_file
from scipy.special import log_softmax

from audition.checkpoint.quantizing.quality import TOKENS_PER_TEXT
from audition.checkpoint.samples import held_out_texts
from audition.prompting.vocabulary import Vocabulary
from audition.selftest.comparing import as_array, errors_found, within, wrong_result
from audition.selftest.models import TinyModels, reference
from audition.submission.schema import Quantization

# GPTQ falls back to plain rounding, with only a warning, where it cannot invert a matrix.
_GPTQ_SHARE = 0.8
# The gate works in float32 on any device.
_KL_LIMIT = 0.01


def check_w8(models: TinyModels) -> str:
    return _check_rounding(models, "w8", 8)


def check_w4(models: TinyModels) -> str:
    return _check_rounding(models, "w4", 4)


def check_gptq(models: TinyModels) -> str:
    """GPTQ's sums differ between devices, so it is held to its purpose: to beat plain rounding."""
    calibrated = _mean_kl(models.source(), models.converted("gptq-w4").folder)
    rounded = _mean_kl(models.source(), models.converted("w4").folder)
    found = f"Its KL from the source is {calibrated / rounded:.2f} of w4's (limit {_GPTQ_SHARE})."
    if not calibrated <= _GPTQ_SHARE * rounded:
        raise wrong_result(found)
    return found


def check_quality_gate(models: TinyModels) -> str:
    comparisons = []
    for profile in ("w8", "w4"):
        conversion = models.converted(profile)
        error = abs(conversion.measure().mean_kl / _mean_kl(models.source(), conversion.folder) - 1)
        comparisons.append(within(f"{profile}'s KL", error, _KL_LIMIT))
    return errors_found(*comparisons)


def _check_rounding(models: TinyModels, profile: Quantization, bits: int) -> str:
    """Require every scale and level to equal numpy's. Only float32 shows a scale's last digit."""
    count, half = 0, 2 ** (bits - 1)
    for dtype in (torch.bfloat16, torch.float32):
        source = _tensors(models.source(dtype=dtype))
        stored = _tensors(models.converted(profile, dtype).folder)
        for name in (name for name in source if name.endswith("_proj.weight")):
            weight, scales = source[name], stored[f"{name}_scale"]
            groups = weight.float().numpy().reshape(*scales.shape, -1)
            exact = np.abs(groups).max(-1) / np.float32(half - 0.5)
            wanted = torch.from_numpy(exact).to(dtype).float().numpy()
            levels = np.rint(groups / wanted[..., None]).clip(-half, half - 1).reshape(weight.shape)
            unpacked = unpack_from_int32(stored[f"{name}_packed"], bits, weight.shape)
            wrong_scales = (as_array(scales) != wanted).sum()
            wrong_levels = (as_array(unpacked) != levels).sum()
            if wrong_scales or wrong_levels:
                raise wrong_result(
                    f"From {dtype}, {name} has {wrong_scales:,} wrong scales and "
                    f"{wrong_levels:,} wrong levels."
                )
            count += weight.numel()
    return f"All {count:,} levels and their scales are exact."


def _tensors(folder: Path) -> dict[str, torch.Tensor]:
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


@torch.no_grad()
def _mean_kl(source: Path, artifact: Path) -> float:
    """Measure on the gate's own texts, with both models loaded whole by transformers."""
    vocabulary = Vocabulary.load(source)
    ids = torch.tensor([vocabulary.encode(text)[:TOKENS_PER_TEXT] for text in held_out_texts()])
    wanted, got = (
        log_softmax(as_array(reference(folder)(ids).logits), -1) for folder in (source, artifact)
    )
    return float((np.exp(wanted) * (wanted - got)).sum(-1).mean())
