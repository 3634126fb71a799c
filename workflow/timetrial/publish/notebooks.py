"""Run a notebook with papermill, on this interpreter whatever kernels the user has."""

import json
import os
import sys
import tempfile
from pathlib import Path

KERNEL = "timetrial"


def run_notebook(source: Path, executed: Path, results: Path) -> None:
    import papermill

    executed.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        kernel = Path(folder) / "kernels" / KERNEL / "kernel.json"
        kernel.parent.mkdir(parents=True)
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec = {"argv": command, "display_name": KERNEL, "language": "python"}
        kernel.write_text(json.dumps(spec))
        os.environ["JUPYTER_PATH"] = folder
        papermill.execute_notebook(
            source,
            executed,
            # Relative to the executed copy, so that it also runs when opened in Jupyter.
            parameters={"results": os.path.relpath(results, executed.parent)},
            cwd=executed.parent,
            kernel_name=KERNEL,
            language="python",
            progress_bar=False,
        )
    notebook = json.loads(executed.read_bytes())
    usual_kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook["metadata"]["kernelspec"] = usual_kernel
    executed.write_text(json.dumps(notebook, indent=1))
