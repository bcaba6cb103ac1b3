from prefect.blocks.core import Block

from audition.blocks.settings import Settings
from audition.runtime.launchers.slurm import SLURM_BLOCK, SlurmSettings


class SlurmJobs(Settings, Block, SlurmSettings):
    """What a fine-tune with `launcher: slurm` asks sbatch for."""

    _block_type_name = "Audition Slurm"
    _block_type_slug = SLURM_BLOCK
