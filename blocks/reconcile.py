from prefect.blocks.core import Block

from audition.blocks.settings import Settings
from audition.reconciling.policy import RECONCILE_BLOCK, Reconciling


class ReconcilePolicy(Settings, Block, Reconciling):
    """How often `reconcile` starts a submission again, and how long it leaves an orphan alone."""

    _block_type_name = "Audition Reconcile"
    _block_type_slug = RECONCILE_BLOCK
