"""The private names of trl's trainers that Audition relies on. A test fails if one moves."""

from typing import Any


def keep_to_one_gpu(config: Any) -> None:
    """Stop a trainer that torchrun did not start from claiming every GPU, which trl refuses."""
    config._n_gpu = min(config.n_gpu, 1)


class Pretokenized:
    """Makes one of trl's trainers take its examples as they are.

    trl would render and cut them by its own rules, which are not a service's. Only its SFT trainer
    has a public switch for that.
    """

    def _prepare_dataset(self, dataset: Any, *args: Any) -> Any:
        return dataset

    def create_model_card(self, *args: Any, **options: Any) -> None:
        """Write nothing: a checkpoint needs no model card."""


class Resumable:
    """Makes one of trl's trainers resume on its own device, whichever kind wrote the checkpoint."""

    model: Any
    accelerator: Any

    def _load_from_checkpoint(self, folder: str) -> None:
        # Unless it is told a device, peft reads the weights onto the first GPU, on every rank.
        self.model.load_adapter(folder, "default", is_trainable=True, torch_device="cpu")

    def _load_scaler(self, folder: str | None) -> None:
        # Only float16 has a gradient scaler, and transformers takes its file to mean there is one.
        if self.accelerator.scaler:
            super()._load_scaler(folder)  # type: ignore[misc]
