from prefect.blocks.core import Block

from audition.blocks.settings import Settings
from audition.limits import LIMITS_BLOCK, Limits


class GatewayLimits(Settings, Block, Limits):
    """The limits that the gateway holds its callers to."""

    _block_type_name = "Audition Gateway"
    _block_type_slug = LIMITS_BLOCK
