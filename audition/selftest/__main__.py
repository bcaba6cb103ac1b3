"""The process that runs checks: `python -m audition.selftest DEVICE FD CHECK…`.

It works in its current folder, and sends each result down the inherited pipe FD.
"""

import logging
import os
import sys
import warnings
from multiprocessing.connection import Connection
from pathlib import Path

from audition.base.processes import lasting_objects


def main(device: str, descriptor: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with lasting_objects():
        import torch

        from audition.selftest.checking import run_check
        from audition.selftest.models import TinyModels
        from audition.serving.device_faults import device_fault

    models = TinyModels(Path.cwd(), torch.device(device))
    with Connection(int(descriptor), readable=False) as results:
        for name in names:
            results.send_bytes(run_check(name, models).model_dump_json().encode())
            if device_fault():  # The remaining checks need a new process.
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # Freeing tensors on a lost GPU would abort the process.
