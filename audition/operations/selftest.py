"""The verb that checks this machine's arithmetic. It needs no server, registry or home."""

from typing import get_args

from audition.base.errors import RefusedError
from audition.operations.context import Context
from audition.records.selftest import Device, SelftestReport
from audition.selftest.supervising import run_selftest


def selftest(context: Context, device: Device | None) -> SelftestReport:
    """Run the checks on the device. Left out, that is CUDA if the machine has a card."""
    if device not in (None, *get_args(Device)):
        fix = "Use cpu or cuda, or leave it out."
        raise RefusedError("invalid_field", f"{device!r:.80} is not a device.", fix)
    return run_selftest(device)
