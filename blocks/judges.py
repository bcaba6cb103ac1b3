from prefect.blocks.core import Block
from pydantic import Field, SecretStr

from audition.blocks.credentials import HubCredentials
from audition.blocks.settings import Settings
from audition.scoring.embedded import Classifiers
from audition.scoring.endpoint import Endpoint, RubricJudge
from audition.scoring.judging import Judge
from audition.scoring.topic import Topic


class EmbeddedJudges(Settings, Block, Classifiers):
    """Two classifiers that judge replies in the evaluation's own process."""

    _block_type_name = "Audition Embedded Judges"
    _block_type_slug = "audition-embedded-judges"

    def judge(self, topic: Topic) -> Judge:
        return self.judge_of(topic, HubCredentials.current().access(None))


class EndpointJudge(Settings, Block, Endpoint):
    """An OpenAI-compatible endpoint. Saved as `default`, it judges each topic with a rubric."""

    _block_type_name = "Audition Endpoint Judge"
    _block_type_slug = "audition-endpoint-judge"

    api_key: SecretStr | None = Field(default=None, description="Sent as a bearer token.")

    def judge(self, topic: Topic) -> Judge:
        return RubricJudge(self, self.api_key.get_secret_value() if self.api_key else None, topic)


def current_judge(topic: Topic) -> Judge:
    """Return the endpoint judge if one is saved and the topic has a rubric, or an embedded one."""
    endpoint = EndpointJudge.saved() if topic.rubric else None
    return (endpoint or EmbeddedJudges.current()).judge(topic)


def has_endpoint() -> bool:
    return EndpointJudge.saved() is not None
