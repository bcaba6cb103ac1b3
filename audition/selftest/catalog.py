"""The checks, in order. Each is named by its path, so that listing them imports no torch."""

from dataclasses import dataclass

DEVICE = "device"


@dataclass(frozen=True)
class CheckEntry:
    path: str
    """A function in this package. It takes `TinyModels`, and returns what it found or raises."""
    extra: str | None = None
    """The extra that installs `packages`."""
    packages: tuple[str, ...] = ()


_TRAINING = ("datasets", "peft", "trl")

# Training comes before serving, which turns cuDNN's attention off for the whole process.
CHECKS = {
    DEVICE: CheckEntry("device:check_device"),
    "quantize w8": CheckEntry("quantizing:check_w8"),
    "quantize w4": CheckEntry("quantizing:check_w4"),
    "quantize gptq-w4": CheckEntry("quantizing:check_gptq", "gptq", ("llmcompressor",)),
    "quality gate": CheckEntry("quantizing:check_quality_gate"),
    "training": CheckEntry("training:check_lora", "finetune", _TRAINING),
    "training in 8 bits": CheckEntry(
        "training:check_lora_in_8_bits", "finetune", (*_TRAINING, "bitsandbytes")
    ),
    "generation": CheckEntry("generation:check_generation"),
    "ranking": CheckEntry("ranking:check_ranking"),
    "ranking memory": CheckEntry("ranking:check_memory"),
    "kernel fault": CheckEntry("generation:check_kernel_fault"),
}
