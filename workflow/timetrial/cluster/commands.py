"""`timetrial-kubernetes submit CLUSTER.yaml SCRIPT` and `status JOB`, for cluster-generic.

Snakemake reads their standard output. What the user should see goes to standard error.
"""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from timetrial.cluster.kubectl import KubectlError, get, kubectl
from timetrial.cluster.manifest import LOG_NOTE, Cluster, job_manifest
from timetrial.study.errors import about, exit_on_input_error
from timetrial.study.files import CALL_VARIABLE, SUBMITTED
from timetrial.study.loading import read_yaml, validated

WAITING_NOTE = "timetrial/waiting"
LOG_LINES_SHOWN = 20


def submit(settings: Path, script: Path) -> str:
    line = re.search(r"^# properties = (.*)$", script.read_text(encoding="utf-8"), re.M)
    assert line, "Snakemake writes this line into every job script"
    call = Path(os.environ[CALL_VARIABLE])
    with about(f"{settings}: "):
        job = job_manifest(
            validated(Cluster, read_yaml(settings)), script, json.loads(line[1]), call.name
        )
    (call / SUBMITTED).touch()
    try:
        kubectl("create", "--filename=-", stdin=json.dumps(job))
    except KubectlError as error:
        if "AlreadyExists" not in str(error):  # an earlier try got through, and its answer did not
            sys.exit(f"Error: the Job could not be created: {error}")
    return str(job["metadata"]["name"])


def status(name: str) -> str:
    try:
        job = get("job", name)
        ended = {c["type"] for c in job["status"].get("conditions", []) if c["status"] == "True"}
        if "Complete" in ended:
            return "success"
        pods = get("pods", f"--selector=job-name={name}")["items"]
        if "Failed" in ended:
            _report_failure(job, pods)
            return "failed"
        _report_waiting(job, pods)
    except KubectlError as error:
        if "(NotFound)" in str(error):
            _say(f"Job {name} was deleted.")
            return "failed"
        _say(f"Could not ask about Job {name}, and will ask again: {error}")
    return "running"


def _report_failure(job: Any, pods: list[Any]) -> None:
    name = job["metadata"]["name"]
    if not pods:
        _say(f"Job {name} failed, and its pod is gone: it was probably preempted.")
    for pod in pods:
        ends = [
            c["state"].get("terminated", {}) for c in pod["status"].get("containerStatuses", [])
        ]
        reasons = [pod["status"].get("reason"), pod["status"].get("message")]
        reasons += [f"{end.get('reason', 'exit')} (code {end['exitCode']})" for end in ends if end]
        why = ", ".join(filter(None, reasons))
        try:
            text = kubectl("logs", pod["metadata"]["name"])
        except KubectlError as error:
            text = f"The pod's log could not be read: {error}\n"
        # The pod is gone in a day, and Snakemake clears the run's log when it resubmits.
        saved = Path(job["metadata"]["annotations"][LOG_NOTE]).with_name(f"{name}.log")
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(text, encoding="utf-8")
        _say(f"Job {name} failed: {why}. Its log, kept in {saved}, ends:")
        _say("\n".join(f"  {line}" for line in text.splitlines()[-LOG_LINES_SHOWN:]))


def _report_waiting(job: Any, pods: list[Any]) -> None:
    """Once for each new reason. The Job itself remembers the last one."""
    name, reason = job["metadata"]["name"], _why_waiting(job, pods)
    if reason and reason != job["metadata"]["annotations"].get(WAITING_NOTE):
        _say(f"Job {name} is waiting: {reason}")
        with suppress(KubectlError):
            kubectl("annotate", "--overwrite", "job", name, f"{WAITING_NOTE}={reason}")


def _why_waiting(job: Any, pods: list[Any]) -> str | None:
    if not pods:  # a quota or a policy keeps the pod from being made
        return _last_warning(job)
    state = pods[-1]["status"]
    if state["phase"] != "Pending":
        return None
    for condition in state.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return str(condition.get("message", "")).partition(" preemption:")[0]
    for container in state.get("containerStatuses", []):
        if (waiting := container["state"].get("waiting", {})).get("message"):
            return f"{waiting.get('reason')}: {waiting['message']}"
    return _last_warning(pods[-1])  # a volume that does not mount, for one


def _last_warning(subject: Any) -> str | None:
    selector = f"--field-selector=type=Warning,involvedObject.uid={subject['metadata']['uid']}"
    events = sorted(get("events", selector)["items"], key=lambda e: e.get("lastTimestamp") or "")
    # Each try at making a pod has a new name, which would make the reason look new.
    return re.sub(r'pods? "[^"]*"', "the pod", events[-1]["message"]) if events else None


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def main() -> None:
    with exit_on_input_error():
        match sys.argv[1:]:
            case ["submit", settings, script]:
                print(submit(Path(settings), Path(script)))
            case ["status", name]:
                print(status(name))
            case _:
                sys.exit(__doc__)
