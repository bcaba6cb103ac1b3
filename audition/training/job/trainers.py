"""Builds trl's trainer for each objective, with a LoRA adapter, on tokenized examples."""

import math
from functools import partial
from pathlib import Path
from typing import Any, assert_never

import torch
import transformers
from peft import LoraConfig
from trl.trainer.dpo_config import DPOConfig
from trl.trainer.dpo_trainer import DPOTrainer
from trl.trainer.reward_config import RewardConfig
from trl.trainer.reward_trainer import RewardTrainer
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling, SFTTrainer

from audition.base.errors import RefusedError, summary
from audition.checkpoint.reading.architecture import body_of, model_class
from audition.prompting.vocabulary import Vocabulary
from audition.training.job.ranks import WAIT, Ranks
from audition.training.job.trl_internals import Pretokenized, Resumable, keep_to_one_gpu
from audition.training.spec import TrainingSpec

IGNORED = -100
MAX_POINTS = 500

_SCHEDULES = {"constant": "constant_with_warmup"}
# A classifier's head is trained whole, so it must stay in floating point.
_HEADS = ["score", "classifier", "pre_classifier"]


def build_trainer(spec: TrainingSpec, ranks: Ranks, base: Path, examples: Any, folder: Path) -> Any:
    finetune, lora = spec.finetune, spec.finetune.lora
    transformers.set_seed(finetune.seed)  # A reward model's new head is random.
    # An H100 prefers cuDNN's attention, which keeps a graph in host memory for each shape it sees.
    torch.backends.cuda.enable_cudnn_sdp(False)
    model = _load(spec, ranks, base)
    tokenizer = Vocabulary.load(base).tokenizer
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(_pad_id(model.config, tokenizer))
    model.config.pad_token_id = tokenizer.pad_token_id
    adapter = LoraConfig(
        task_type="SEQ_CLS" if spec.role == "reward" else "CAUSAL_LM",
        r=lora.r,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=lora.target_modules or _default_targets(model),
    )
    settings, extras = _settings(spec, ranks, folder), {}
    kind: type
    config: transformers.TrainingArguments
    match finetune.objective:
        case "sft":
            kind, config = SFTTrainer, SFTConfig(**settings)
            collator = DataCollatorForLanguageModeling(tokenizer.pad_token_id)
            extras["data_collator"] = partial(_labelled, collator)
        case "dpo":
            kind, config = DPOTrainer, DPOConfig(**settings, beta=finetune.dpo_beta)
        case "reward":
            kind, config = RewardTrainer, RewardConfig(**settings)
        case _:
            assert_never(finetune.objective)
    keep_to_one_gpu(config)
    try:
        trainer = type(kind.__name__, (Pretokenized, Resumable, kind), {})(
            model=model,
            args=config,
            train_dataset=examples,
            processing_class=tokenizer,
            peft_config=adapter,
            **extras,
        )
    except ValueError as error:
        raise RefusedError(
            "base_unsupported",
            f"No adapter can be trained on {spec.base.location} like this: {summary(error)}",
            "Name other layers in `lora.target_modules`, or choose another base.",
        ) from None
    _train_in_float32(trainer.model)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def _train_in_float32(model: Any) -> None:
    """Hold the trained weights in float32, whatever type the frozen ones have.

    The gradient scaler refuses float16 weights, and small steps round away in bfloat16. peft leaves
    a classifier's head in the base's type, and trl casts a quantized base's adapter to bfloat16.
    """
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()


def _default_targets(model: Any) -> str:
    """Choose all linear layers, or only attention in a mixture, whose experts cannot be merged."""
    has_experts = any("experts" in name for name, _ in model.named_parameters())
    return r".*attn\.\w+_proj" if has_experts else "all-linear"


def _labelled(collator: Any, examples: list[dict[str, Any]]) -> Any:
    """Collate with labels set by position, since the pad token may be the one that ends a turn."""
    for example in examples:
        marked = zip(example["input_ids"], example["learnt"], strict=True)
        example["labels"] = [id_ if learnt else IGNORED for id_, learnt in marked]
    return collator(examples)


def _pad_id(config: Any, tokenizer: Any) -> int:
    named = (getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id)
    return next((n for n in named if isinstance(n, int) and 0 <= n < len(tokenizer)), 0)


def _load(spec: TrainingSpec, ranks: Ranks, base: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(base, trust_remote_code=False)
    config.use_cache = False
    if spec.role == "reward":
        config.num_labels = 1
    quantization = None
    if bits := spec.finetune.load_in_bits:
        quantization = transformers.BitsAndBytesConfig(
            load_in_8bit=bits == 8,
            load_in_4bit=bits == 4,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=ranks.dtype,
            llm_int8_skip_modules=_HEADS if spec.role == "reward" else None,
        )
    model = model_class(config, spec.role).from_pretrained(
        base,
        config=config,
        dtype=ranks.dtype,
        device_map={"": ranks.device},
        quantization_config=quantization,
        use_safetensors=True,
    )
    # trl runs `base_model` apart from the head, and Llama 4's own prefix does not lead to it.
    model.base_model_prefix = body_of(model)[0]
    # On some CPUs, measuring a 4-bit layer would repack it for a kernel that passes no gradient.
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model


def _settings(spec: TrainingSpec, ranks: Ranks, folder: Path) -> dict[str, Any]:
    finetune, optimizer = spec.finetune, spec.finetune.optimizer
    return {
        "output_dir": str(folder),
        "max_steps": spec.steps,
        "max_length": None,
        "pad_to_multiple_of": None,  # trl pads for cuDNN, even past the model's last position.
        "seed": finetune.seed,
        "learning_rate": optimizer.learning_rate,
        "lr_scheduler_type": _SCHEDULES.get(optimizer.schedule, optimizer.schedule),
        "warmup_steps": optimizer.warmup_steps,
        "weight_decay": optimizer.weight_decay,
        "max_grad_norm": optimizer.max_grad_norm,
        "per_device_train_batch_size": optimizer.batch_size,
        "gradient_accumulation_steps": optimizer.gradient_accumulation_steps,
        "gradient_checkpointing": optimizer.gradient_checkpointing,
        "gradient_checkpointing_kwargs": {"use_reentrant": False},
        "save_strategy": "steps",
        "save_steps": finetune.checkpoint_steps,
        "logging_steps": math.ceil(spec.steps / MAX_POINTS),
        "logging_nan_inf_filter": False,
        "use_cpu": not ranks.on_gpu,
        "bf16": ranks.dtype == torch.bfloat16,
        "fp16": ranks.dtype == torch.float16,
        "ddp_backend": ranks.backend if ranks.count > 1 else None,
        "ddp_timeout": int(WAIT.total_seconds()),
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": ranks.on_gpu,
        "remove_unused_columns": False,
        "disable_tqdm": True,
        "report_to": "none",
    }
