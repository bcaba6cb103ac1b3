"""Translates an exception in a rank into an error that the flow can act on."""

import re

from audition.base.errors import (
    AuditionError,
    PermanentError,
    PlatformError,
    TransientError,
    explain,
    summary,
)

# gloo raises plain RuntimeErrors.
_PEER_LOST = re.compile(r"gloo|NCCL|Connection (closed|reset)|Dist(Backend|Network|Store)?Error")
_OUT_OF_MEMORY = re.compile(r"OutOfMemoryError|MemoryError|out of memory|can't allocate memory")
# Triton finds no compiler, or the compiler finds no Python.h for Triton's `cuda_utils.c`.
_NO_COMPILER = re.compile(r"Failed to find C compiler|cuda_utils\.c")


def explained(error: Exception) -> AuditionError:
    if isinstance(error, AuditionError):
        return error
    said = summary(error)
    if _NO_COMPILER.search(str(error)):
        return PlatformError(
            "compiler_missing",
            f"Triton cannot build the GPU's kernels on a node: {said}",
            "The operator should install a C compiler and Python's headers there, or name a "
            "compiler in CC.",
        )
    if _OUT_OF_MEMORY.search(said):
        return PermanentError(
            "training_out_of_memory",
            f"A rank ran out of memory: {said}",
            "Lower `optimizer.batch_size` or `max_length`, or set `load_in_bits` or "
            "`optimizer.gradient_checkpointing`.",
        )
    if _PEER_LOST.search(said):
        return TransientError(
            "rank_lost",
            f"A rank lost touch with the others: {said}",
            "A retry resumes from the last checkpoint. If it repeats, check the nodes' network.",
        )
    if isinstance(error, ImportError):
        return PermanentError(
            "extra_missing",
            f"A node lacks a library: {said}",
            'Install Audition there with its `finetune` extra: `pip install ".[finetune]"`.',
        )
    return explain(error)
