import subprocess
from importlib.metadata import version
from pathlib import Path

from running import command, environment, write_spec
from testbeds import wait_for
from timetrial.running.locks import this_hardware


def test_the_version_is_the_installed_one():
    assert command("timetrial", "--version").stdout == f"timetrial {version('timetrial')}\n"


def test_a_run_without_snakemake_waits_for_the_hardware():
    words = [
        "timetrial",
        "run",
        write_spec({"command": "touch ran", "writes": "real"}, {"device": "cpu"}),
    ]
    with this_hardware(), Path("output").open("w") as output:
        launcher = subprocess.Popen(words, env=environment(), stderr=output)
        wait_for(lambda: "waiting for another study's run" in Path("output").read_text(), 60)
        assert not Path("ran").exists()
    assert (launcher.wait(60), Path("ran").exists()) == (0, True)
