from prefect.blocks.core import Block

from audition.blocks.settings import Settings
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation, Profiling


class EvaluationSettings(Settings, Block, Evaluation):
    """The topics that models are scored on, how thoroughly, and any floors."""

    _block_type_name = "Audition Evaluation"
    _block_type_slug = EVALUATION_BLOCK


class ProfilerSettings(Settings, Block, Profiling):
    """The loads that a model's profile is measured under."""

    _block_type_name = "Audition Profiler"
    _block_type_slug = "audition-profiler"
