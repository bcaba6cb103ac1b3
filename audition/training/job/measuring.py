"""Measures the model on the held-out examples. Each counts once, however many ranks there are."""

import hashlib
from typing import Any, assert_never

import torch
from torch.nn.functional import cross_entropy, softplus

from audition.training.job.ranks import Ranks
from audition.training.reports import Measures
from audition.training.settings import Finetune


@torch.no_grad()
def measure(model: Any, examples: Any, finetune: Finetune, ranks: Ranks) -> Measures:
    model.eval()
    own = (examples[n] for n in range(ranks.rank, len(examples), ranks.count))
    with torch.autocast(ranks.device.type, ranks.dtype, enabled=ranks.dtype != torch.float32):
        match finetune.objective:
            case "sft":
                values = [_sft_loss(model, each) for each in own]
            case "dpo":
                values = [_dpo_loss(model, each, finetune.dpo_beta) for each in own]
            case "reward":
                values = [_reward_loss(model, each) for each in own]
            case _:
                assert_never(finetune.objective)
    rows = torch.tensor([value for part in ranks.gathered(values) for value in part])
    if finetune.objective == "sft":
        loss, tokens = rows.sum(0).tolist()
        return Measures(loss=loss / tokens)
    loss, margin = rows.mean(0).tolist()
    return Measures(loss=loss, margin=margin, accuracy=(rows[:, 1] > 0).sum().item() / len(rows))


def adapter_digest(model: Any) -> str:
    digest = hashlib.sha256()
    for name, weight in model.named_parameters():
        if ".default." in name:
            digest.update(weight.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()


def _sft_loss(model: Any, example: dict[str, Any]) -> tuple[float, float]:
    """Return the summed loss over the bot's tokens, and their number."""
    return -_log_probability(model, example["input_ids"], example["learnt"]), sum(example["learnt"])


def _dpo_loss(model: Any, example: dict[str, Any], beta: float) -> tuple[float, float]:
    """Return DPO's loss, and by how much the chosen reply is the likelier."""
    prompt = example["prompt_ids"]

    def margin() -> float:
        chosen, rejected = (
            _log_probability(model, prompt + ids, [False] * len(prompt) + [True] * len(ids))
            for ids in (example["chosen_ids"], example["rejected_ids"])
        )
        return chosen - rejected

    tuned = margin()
    with model.disable_adapter():
        return _pair_loss(beta * (tuned - margin())), tuned


def _reward_loss(model: Any, example: dict[str, Any]) -> tuple[float, float]:
    chosen, rejected = (
        _logits(model, example[name]).item() for name in ("chosen_ids", "rejected_ids")
    )
    return _pair_loss(chosen - rejected), chosen - rejected


def _pair_loss(margin: float) -> float:
    return float(softplus(torch.tensor(-margin)))


def _log_probability(model: Any, ids: list[int], counted: list[bool]) -> float:
    places = [at for at in range(1, len(ids)) if counted[at]]
    logits = _logits(model, ids)[[at - 1 for at in places]].float()
    wanted = torch.tensor([ids[at] for at in places], device=logits.device)
    return -cross_entropy(logits, wanted, reduction="sum").item()


def _logits(model: Any, ids: list[int]) -> torch.Tensor:
    batch = torch.tensor([ids], device=model.device)
    logits: torch.Tensor = model(input_ids=batch, attention_mask=torch.ones_like(batch)).logits[0]
    return logits
