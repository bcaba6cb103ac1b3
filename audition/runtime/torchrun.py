"""Runs torchrun for one node. Every launcher starts it: `python -m audition.runtime.torchrun`."""

import argparse
import os
import socket
import sys
from pathlib import Path

from audition.base.processes import LOOPBACK, bind_loopback
from audition.training.spec import ENTRY_POINT, SPEC_FILE, TrainingSpec


def node_arguments(spec: TrainingSpec, scratch: str) -> list[str]:
    """Return the arguments that are the same on every node."""
    nodes, processes = spec.finetune.nodes, spec.finetune.processes_per_node
    return [f"--nodes={nodes}", f"--processes={processes}", f"--scratch={scratch}"]


def write_spec(spec: TrainingSpec, scratch: Path) -> Path:
    """Write the file to give as `--spec`, and return its path."""
    scratch.mkdir(parents=True, exist_ok=True)
    (scratch / SPEC_FILE).write_text(spec.model_dump_json(indent=2), encoding="utf-8")
    return scratch / SPEC_FILE


def finished_file(scratch: Path, rank: int) -> Path:
    """Name the file that a node leaves when it ends well, since nobody sees its exit status."""
    return scratch / f"{rank}.finished"


def main() -> None:
    from torch.distributed import TCPStore, run  # type: ignore[attr-defined]
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    given = _arguments()
    if given.master:
        host, _, port = given.master.rpartition(":")
    else:
        # torchrun's own store would listen on every interface. It shares one that has the port.
        listener = socket.socket(fileno=given.fd) if given.fd else bind_loopback()
        host, port = listener.getsockname()
        _kept_open = TCPStore(
            host,
            port,
            is_master=True,
            wait_for_workers=False,
            multi_tenant=True,
            master_listen_fd=listener.detach(),
        )
    options = [
        f"--nnodes={given.nodes}",
        f"--nproc-per-node={given.processes}",
        f"--node-rank={given.rank}",
        f"--master-addr={host}",
        f"--master-port={port}",
        f"--rdzv-conf=timeout={given.patience}",
        f"--log-dir={given.scratch}/torchrun",
        "--max-restarts=0",
    ]
    if host == LOOPBACK:
        interface = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
        options.append(f"--local-addr={LOOPBACK}")
    spec = ["--spec", given.spec] if given.spec else []
    try:
        run.main([*options, "-m", ENTRY_POINT, "--scratch", given.scratch, *spec])
    except ChildFailedError as error:
        # torchrun's own report would push the rank's traceback out of a log's last lines.
        rank, failure = error.get_first_failure()
        sys.exit(f"Rank {rank} ended with status {failure.exitcode}.")
    finished_file(Path(given.scratch), given.rank).touch()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--nodes", type=int, required=True)
    parser.add_argument("--processes", type=int, required=True)
    parser.add_argument("--scratch", required=True)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--master", help="HOST:PORT of the first node. Left out: this, on loopback")
    parser.add_argument("--fd", type=int, help="a socket that is listening for the other nodes")
    parser.add_argument("--patience", type=int, default=900, help="seconds to wait for them")
    parser.add_argument("--spec")
    return parser.parse_args()


if __name__ == "__main__":
    main()
