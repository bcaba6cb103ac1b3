from prefect.blocks.core import Block

from audition.arena.policy import RETIREMENT_BLOCK, Retirement
from audition.blocks.settings import Settings


class RetirementPolicy(Settings, Block, Retirement):
    """When `auto-deactivate` retires a model or tears it down, and how long battles are kept."""

    _block_type_name = "Audition Retirement"
    _block_type_slug = RETIREMENT_BLOCK
