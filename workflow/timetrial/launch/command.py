"""The command and environment that start a run's processes, on one node or on several."""

import os
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from timetrial.common.errors import InputError
from timetrial.common.machine import this_machine
from timetrial.study.spec import Spec

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
COMPILER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
TORCHRUN_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


class Node(NamedTuple):
    """This node's place in a run that is started by hand on each node."""

    rank: int
    host: str  # of node 0
    port: int


def node_at(rendezvous: str | None, rank: int, spec: Spec) -> Node | None:
    if rendezvous is None:
        return None
    host, _, port = rendezvous.rpartition(":")
    if not host or not port.isdigit():
        raise InputError(f"--rendezvous: '{rendezvous}' is not HOST:PORT, such as node01:29500.")
    if rank >= spec.target.nodes:
        raise InputError(
            f"--node-rank: {rank} needs more than the target's {spec.target.nodes} nodes."
        )
    return Node(rank, host, int(port))


def measure_command(spec: Spec, node: Node | None) -> list[str]:
    """The command that runs measure/__main__.py once for each rank."""
    return [*_python(spec, node), "-m", "timetrial.measure"]


def _python(spec: Spec, node: Node | None) -> list[str]:
    target = spec.target
    if target.ranks == 1:
        return [sys.executable]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    torchrun.append(f"--nproc-per-node={target.processes}")
    if target.nodes == 1:
        # --standalone takes a free port, so that launches on one node do not collide.
        return [*torchrun, "--standalone", "--local-addr=127.0.0.1"]
    torchrun.append(f"--nnodes={target.nodes}")
    if node:
        place = [f"--node-rank={node.rank}", f"--master-addr={node.host}"]
        return [*torchrun, *place, f"--master-port={node.port}"]
    if "SLURM_JOB_ID" not in os.environ:
        raise InputError(
            f"targets.{spec.target_name}.nodes: outside Slurm, start the run on each of the "
            f"{target.nodes} nodes with --node-rank and --rendezvous."
        )
    srun = [
        *("srun", f"--nodes={target.nodes}", f"--ntasks={target.nodes}", "--ntasks-per-node=1"),
        *(f"--cpus-per-task={target.cores_to_request}", "--kill-on-bad-exit=1"),
        *("sh", "-c", 'PET_NODE_RANK=$SLURM_NODEID exec "$@"', "sh"),  # torchrun's --node-rank
    ]
    # A batch script runs on the first node of its allocation, which is node 0.
    meeting = [f"--master-addr={socket.gethostname()}", f"--master-port={_free_port()}"]
    return [*srun, *torchrun, *meeting]


def environment(spec: Spec, scratch: Path) -> dict[str, str]:
    variables = {k: v for k, v in own_environment().items() if k not in TORCHRUN_VARIABLES}
    variables.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "120")  # seconds to save a checkpoint
    if spec.target.nodes == 1:
        variables.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    # Snakemake and torchrun each set thread counts of their own, and the target's must win.
    variables |= dict.fromkeys(THREAD_VARIABLES, str(this_machine().threads_for(spec.target.needs)))
    # With a shared cache, only the first repeat would pay for compiling.
    return variables | dict.fromkeys(COMPILER_CACHES, str(scratch / "compiled"))


def own_environment() -> dict[str, str]:
    """The environment in which a child process is offline, and imports this copy of timetrial."""
    above = Path(__file__).absolute().parents[2]  # a link to the package is not followed
    path = os.pathsep.join(filter(None, [str(above), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONPATH": path}


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
