from prefect.blocks.core import Block

from audition.blocks.settings import Settings
from audition.submission.policy import Policy


class DeployPolicy(Settings, Block, Policy):
    """The limits and deadlines that every deploy is held to."""

    _block_type_name = "Audition Policy"
    _block_type_slug = "audition-policy"
