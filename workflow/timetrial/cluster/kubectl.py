"""kubectl, in the namespace of its current context.

Only the standard library is imported, because Snakemake gives the cancel command two seconds.
"""

import json
import re
import subprocess
import sys
import time
from typing import Any

TRIES = 4
PAUSE_SECONDS = 1
CALL_LABEL = "timetrial/call"
# Errors that are not worth retrying. Any other, such as a lost connection, may be temporary.
REFUSAL = re.compile(r"\((NotFound|AlreadyExists|Forbidden|BadRequest|Invalid)\)|is invalid")
DELETE_JOBS = ("delete", "job", "--wait=false", "--ignore-not-found")


class KubectlError(Exception):
    pass


def kubectl(*words: str, stdin: str | None = None) -> str:
    for attempt in range(TRIES):
        try:
            done = subprocess.run(
                ["kubectl", *words], input=stdin, capture_output=True, text=True, timeout=60
            )
            if done.returncode == 0:
                return done.stdout
            error = KubectlError(["kubectl failed", *done.stderr.strip().splitlines()][-1])
            if REFUSAL.search(done.stderr):
                raise KubectlError(done.stderr.strip())
        except subprocess.TimeoutExpired:
            error = KubectlError("the API server did not answer")
        except FileNotFoundError:
            raise KubectlError("kubectl is not on PATH. Install it.") from None
        if attempt + 1 < TRIES:
            time.sleep(PAUSE_SECONDS * 2**attempt)
    raise error


def get(*words: str) -> Any:
    return json.loads(kubectl("get", *words, "--output=json"))


def cancel() -> None:
    """`timetrial-kubernetes-cancel JOB...`"""
    kubectl(*DELETE_JOBS, *sys.argv[1:])


def delete_jobs_of(call: str) -> None:
    """Delete this call's Jobs by label, since Snakemake forgets those that it is polling."""
    selector = f"--selector={CALL_LABEL}={call}"
    try:
        kubectl(*DELETE_JOBS, selector)
    except KubectlError as error:
        print(f"Jobs may be left ({error}). Run: kubectl delete job {selector}", file=sys.stderr)
