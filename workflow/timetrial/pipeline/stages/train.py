"""Do one run. A crash goes into its receipt, since a failed job would block the report."""

from timetrial.common.messages import say
from timetrial.launch.channel import InterruptedRunError, StoppedWhenDoneError
from timetrial.pipeline.receipts import run_number
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import TRY_AGAIN, run_stage
from timetrial.records.crash import read_crash, write_crash
from timetrial.running.run import in_a_study, run_planned


def train(scratch: Scratch, run: str) -> None:
    work = scratch.work()
    number = run_number(run)
    title, log = in_a_study(work, number)
    # After a kill for memory, Slurm fails the job whatever it returns, and Snakemake resubmits it.
    crash_file = scratch.receipt(run).with_suffix(".crash")
    if crash_file.exists():
        say(f"{title}\n  it has crashed already")
    else:
        try:
            if crash := run_planned(work, number, title, log):
                write_crash(crash_file, crash)
        except StoppedWhenDoneError:
            pass  # this job has no other run
        except InterruptedRunError:
            raise SystemExit(TRY_AGAIN) from None
    write_crash(scratch.receipt(run), read_crash(crash_file))


if __name__ == "__main__":
    run_stage(train)
