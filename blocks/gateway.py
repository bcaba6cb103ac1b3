from prefect.blocks.core import Block

from audition.base.limits import LIMITS_BLOCK, Limits
from audition.blocks.settings import Settings


class GatewayLimits(Settings, Block, Limits):
    """The limits that the gateway holds its callers to."""

    _block_type_name = "Audition Gateway"
    _block_type_slug = LIMITS_BLOCK
