"""The one private name of trl that Audition relies on. A test fails if it moves."""

from typing import Any


class Pretokenized:
    """Makes one of trl's trainers take its examples as they are.

    trl would render and cut them by its own rules, which are not a service's. Only its SFT trainer
    has a public switch for that.
    """

    def _prepare_dataset(self, dataset: Any, *args: Any) -> Any:
        return dataset

    def create_model_card(self, *args: Any, **options: Any) -> None:
        """Write nothing: a checkpoint needs no model card."""
