"""The blocks that only store a model of settings from the core."""

from prefect.blocks.core import Block

from audition.arena.policy import RETIREMENT_BLOCK, Retirement
from audition.base.limits import LIMITS_BLOCK, Limits
from audition.blocks.settings import Settings
from audition.reconciling.policy import RECONCILE_BLOCK, Reconciling
from audition.runtime.launchers.slurm_request import SLURM_BLOCK, SlurmSettings
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation, Profiling
from audition.submission.policy import POLICY_BLOCK, Policy


class DeployPolicy(Settings, Block, Policy):
    """The limits and deadlines that every deploy is held to."""

    _block_type_name = "Audition Policy"
    _block_type_slug = POLICY_BLOCK


class EvaluationSettings(Settings, Block, Evaluation):
    """The topics that models are scored on, how thoroughly, and any floors."""

    _block_type_name = "Audition Evaluation"
    _block_type_slug = EVALUATION_BLOCK


class ProfilerSettings(Settings, Block, Profiling):
    """The loads that a model's profile is measured under."""

    _block_type_name = "Audition Profiler"
    _block_type_slug = "audition-profiler"


class RetirementPolicy(Settings, Block, Retirement):
    """When `auto-deactivate` retires a model or tears it down, and how long battles are kept."""

    _block_type_name = "Audition Retirement"
    _block_type_slug = RETIREMENT_BLOCK


class ReconcilePolicy(Settings, Block, Reconciling):
    """How often `reconcile` restarts a submission, and how long logs and leftovers are kept."""

    _block_type_name = "Audition Reconcile"
    _block_type_slug = RECONCILE_BLOCK


class GatewayLimits(Settings, Block, Limits):
    """The limits that the gateway holds its callers to."""

    _block_type_name = "Audition Gateway"
    _block_type_slug = LIMITS_BLOCK


class SlurmJobs(Settings, Block, SlurmSettings):
    """What a fine-tune with `launcher: slurm` asks sbatch for."""

    _block_type_name = "Audition Slurm"
    _block_type_slug = SLURM_BLOCK
