"""One file for each flow: the order of its stages, and nothing else."""
