"""Real schedulers for the tests, each in namespaces of its own with only a loopback network."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import running

KILLED = 137


def wait_for(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.3)
    return result


class Testbed:
    __test__ = False

    def __init__(self, first_process, folder):
        self.first_process, self.folder, self.env = first_process, folder, {}

    def inside(self, *words):
        namespaces = ["--net", "--mount", "--pid", "--uts", f"--wd={Path.cwd()}"]
        return ["nsenter", f"--target={self.first_process}", *namespaces, *map(str, words)]

    def run(self, *words, env=None, **options):
        return running.command(*self.inside(*words), env=self.env | (env or {}), **options).stdout

    def start(self, *words, log, env=None, **options):
        with Path(log).open("w") as output:
            env = running.environment(self.env | (env or {}))
            return subprocess.Popen(
                self.inside(*words), stdout=output, stderr=output, env=env, **options
            )


@contextmanager
def isolated(folder, *programs):
    """Ending the namespaces' first process ends everything that was started in them."""
    missing = [name for name in ("unshare", "nsenter", "ip", *programs) if not shutil.which(name)]
    if missing or sys.platform != "linux" or os.geteuid() != 0:
        reason = f"needs root on Linux, and on PATH: {', '.join(missing) or 'nothing more'}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    new = ["--net", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]
    # bash, unlike sleep alone, reaps the orphans that it inherits.
    idle = ["bash", "-c", "echo ready; sleep 3600 & wait"]
    with subprocess.Popen(["unshare", *new, *idle], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            bed = Testbed(psutil.Process(holder.pid).children()[0].pid, folder)
            (folder / "hosts").write_text("127.0.0.1 localhost testbed\n")
            bed.run("mount", "--bind", folder / "hosts", "/etc/hosts")
            bed.run("hostname", "testbed")
            bed.run("ip", "link", "set", "lo", "up")
            bed.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or getaddrinfo fails
            yield bed
        finally:
            holder.kill()


SLURM_CONF = """
ClusterName=testbed
SlurmctldHost=testbed(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
MinJobAge=3600
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName=DEFAULT CPUs=64 RealMemory=300000
NodeName=ampere NodeHostname=testbed NodeAddr=127.0.0.1 Port=7001 Gres=gpu:a100:4
NodeName=hopper NodeHostname=testbed NodeAddr=127.0.0.1 Port=7002 Gres=gpu:gh200:1,gpu:h100-80gb:1
PartitionName=main Nodes=ALL Default=YES State=UP
"""


@contextmanager
def slurm(folder):
    """Two nodes, which claim to have the paper's GPUs."""
    with isolated(folder, "slurmctld", "slurmd", "munged") as bed:
        settings = folder / "etc"
        for made in (settings, folder / "state"):
            made.mkdir()
        for number in range(6):
            bed.run("mknod", folder / f"gpu{number}", "c", 1, 3)
        (settings / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
        (settings / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (settings / "gres.conf").write_text(
            f"NodeName=ampere Name=gpu Type=a100 File={folder}/gpu[0-3]\n"
            f"NodeName=hopper Name=gpu Type=gh200 File={folder}/gpu4\n"
            f"NodeName=hopper Name=gpu Type=h100-80gb File={folder}/gpu5\n"
        )
        bed.run("mount", "--bind", settings, "/etc/slurm")  # the plugin drops SLURM_CONF
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "munge.key").chmod(0o600)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        bed.run("munged", "--force", f"--socket={folder}/munge.socket", *files)
        bed.start("slurmctld", "-D", log=folder / "slurmctld.log")
        for node in ("ampere", "hopper"):
            bed.start("slurmd", "-D", "-N", node, log=folder / f"{node}.log")
        wait_for(lambda: bed.run("sinfo", "--noheader", "--format=%t").split() == ["idle"])
        yield bed


@contextmanager
def kubernetes(folder):
    """The API server, the scheduler and the Job controller. `Kubelet` stands in for the nodes."""
    with isolated(folder, "etcd", "kube-apiserver", "kubectl", "openssl") as bed:
        token, key = secrets.token_hex(), folder / "accounts.key"
        bed.run("openssl", "genrsa", "-out", key, 2048)
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        bed.env["KUBECONFIG"] = write_kubeconfig(folder, "admin", token)
        bed.start("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync", log=folder / "etcd.log")
        api_server = {
            "etcd-servers": "http://127.0.0.1:2379",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": "https://127.0.0.1:6443",
            "disable-admission-plugins": "TaintNodesByCondition",
        }
        flags = [f"--{name}={value}" for name, value in api_server.items()]
        bed.start("kube-apiserver", *flags, log=folder / "api.log")
        wait_for(lambda: bed.run("sh", "-c", "kubectl get --raw /readyz || true") == "ok")
        common = [
            f"--kubeconfig={bed.env['KUBECONFIG']}",
            "--secure-port=0",
            "--leader-elect=false",
        ]
        controllers = "job,serviceaccount,garbagecollector,persistentvolume-binder,resourcequota"
        bed.start("kube-scheduler", *common, log=folder / "scheduler.log")
        bed.start(
            "kube-controller-manager",
            *common,
            f"--controllers={controllers}",
            log=folder / "jobs.log",
        )
        yield bed


def write_kubeconfig(folder, user, token):
    server = {
        "server": "https://127.0.0.1:6443",
        "certificate-authority": f"{folder}/apiserver.crt",
    }
    settings = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": server}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": user, "context": {"cluster": "testbed", "user": user}}],
        "current-context": user,
    }
    (folder / f"{user}.json").write_text(json.dumps(settings))
    return str(folder / f"{user}.json")


def listed(bed, kind):
    output = bed.run("kubectl", "get", kind, "--output=json")
    return json.loads(output[output.index("{") :])["items"]


class Kubelet(threading.Thread):
    """Runs each scheduled pod's command as a plain process, and reports how it ended.

    No container runs, so images and mounts are validated by the API server and nothing more.
    """

    def __init__(self, bed, env=None):
        super().__init__(daemon=True)
        self.bed, self.env, self.seen, self.processes = bed, env or {}, {}, {}
        self.finished = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.finished.set()
        self.join()

    def run(self):
        while not self.finished.wait(1):
            for pod in listed(self.bed, "pods"):
                if pod["spec"].get("nodeName") and pod["status"]["phase"] in ("Pending", "Running"):
                    self._tend(pod["metadata"]["name"], pod)

    def _tend(self, name, pod):
        if name not in self.seen:
            (container,) = pod["spec"]["containers"]
            env = {entry["name"]: entry["value"] for entry in container["env"]}
            env["PYTHONPATH"] = os.pathsep.join([env["PYTHONPATH"], self.env.get("PYTHONPATH", "")])
            if "TIMETRIAL_STAGE_DIR" in env:
                env["TIMETRIAL_STAGE_DIR"] = str(self.bed.folder)
            log = self.bed.folder / f"{name}.log"
            self.processes[name] = self.bed.start(*container["command"], env=env, log=log)
            self._set_status(name, {"phase": "Running"})
        elif (code := self.processes[name].poll()) is not None:
            ended = {"name": "run", "state": {"terminated": {"exitCode": code}}}
            if code == KILLED:
                ended["state"]["terminated"]["reason"] = "OOMKilled"
            self._set_status(
                name, {"phase": "Failed" if code else "Succeeded", "containerStatuses": [ended]}
            )
        elif "deletionTimestamp" in pod["metadata"].keys() - self.seen[name]["metadata"].keys():
            psutil.Process(self.processes[name].pid).children()[0].terminate()  # only the first
        self.seen[name] = pod

    def _set_status(self, name, status):
        patch = json.dumps({"status": status})
        self.bed.run(
            "kubectl", "patch", "pod", name, "--subresource=status", "--type=merge", "-p", patch
        )
