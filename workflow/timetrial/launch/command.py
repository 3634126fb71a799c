"""The command that starts a run's processes, on one node or on several."""

import math
import os
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from timetrial.common.errors import InputError
from timetrial.launch.environment import environment, interpreter, with_timetrial
from timetrial.records.environment import COMPILER_CACHES
from timetrial.study.settings import Target
from timetrial.study.spec import Spec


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


class Program(NamedTuple):
    words: list[str]
    variables: dict[str, str]
    folder: Path | None = None
    cores: list[int] | None = None  # the only ones that it may use
    seconds_to_leave: float = math.inf  # once it has finished
    seconds_after_signal: float = math.inf  # such as Ctrl-C


def measure_program(spec: Spec, node: Node | None, scratch: Path) -> Program:
    """The program that runs measure/__main__.py once for each rank."""
    variables = with_timetrial(environment(spec, scratch), spec.software, scratch)
    return Program([*_python(spec, node), "-m", "timetrial.measure"], variables)


def _python(spec: Spec, node: Node | None) -> list[str]:
    target = spec.target
    python = interpreter(spec.recipe, spec.software) or sys.executable
    if target.ranks == 1:
        return [python]
    torchrun = [python, "-m", "torch.distributed.run", f"--nproc-per-node={target.processes}"]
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
    return [*on_each_node(target), *torchrun]


def on_each_node(target: Target) -> list[str]:
    """The words that start a command on each node, with the variables that torchrun reads."""
    # A batch script runs on the first node of its allocation, which is node 0.
    meeting = f"PET_MASTER_ADDR={socket.gethostname()} PET_MASTER_PORT={free_port()}"
    place = f"PET_NNODES={target.nodes} PET_NODE_RANK=$SLURM_NODEID"
    # Nodes would race in one cache of compiled kernels.
    place += "".join(f' {name}="${name}/node-$SLURM_NODEID"' for name in COMPILER_CACHES)
    srun = [
        "srun",
        f"--nodes={target.nodes}",
        f"--ntasks={target.nodes}",
        "--ntasks-per-node=1",
        f"--cpus-per-task={target.cores_to_request}",
        "--kill-on-bad-exit=1",
    ]
    with_variables = ["sh", "-c", f'export {meeting} {place}; exec "$@"', "sh"]
    return srun + with_variables


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
