"""How a fine-tune has ended."""

from audition.base.errors import Failure
from audition.records.data import Data, html_table

# A fine-tune has no row in the registry: a client reads these two from its flow run.
OUTCOME_ARTIFACT = "finetune-outcome"
PROGRESS_LOGGER = "finetune"


class Finetuned(Data):
    """A fine-tune's result on its held-out examples. Only pairs have margins and accuracies."""

    flow_run_id: str
    name: str | None = None
    error: Failure | None = None
    output_dir: str | None = None
    loss_before: float | None = None
    loss_after: float | None = None
    margin_before: float | None = None
    margin_after: float | None = None
    accuracy_before: float | None = None
    accuracy_after: float | None = None
    steps: int | None = None
    resumed_from: int | None = None
    submission_id: str | None = None

    def rows(self) -> list[tuple[str, str]]:
        measures = {
            f"held-out {name}": f"{self[f'{name}_before']:.4g} to {after:.4g}"
            for name in ("loss", "margin", "accuracy")
            if (after := self[f"{name}_after"]) is not None
        }
        rows = {
            "name": self.name,
            "flow run": self.flow_run_id,
            "output": self.output_dir,
            "steps": self.steps,
            "resumed from step": self.resumed_from,
            **measures,
            "submission": self.submission_id,
            "error": self.error and self.error.code,
        }
        return [(label, str(value)) for label, value in rows.items() if value is not None]

    def _repr_html_(self) -> str:
        return html_table((), self.rows())
