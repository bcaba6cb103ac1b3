"""All that a service is told. It never talks to the registry or to Prefect."""

from pydantic import BaseModel, ConfigDict

from audition.submission import FormatterChoice, GenerationParams

SUBMISSION_HEADER = "Audition-Submission"
MAX_REQUEST_BYTES = 1 << 20


class ServiceSpec(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())

    submission_id: str
    epoch: int
    model_uri: str
    reward_uri: str | None
    formatter: FormatterChoice
    reward_formatter: FormatterChoice
    generation_params: GenerationParams
    max_batch_candidates: int = 64
    max_queued_requests: int = 16

    @property
    def max_running_requests(self) -> int:
        return max(1, self.max_batch_candidates // self.generation_params.best_of)
