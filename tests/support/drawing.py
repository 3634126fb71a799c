"""Draw a built-in figure without a kernel."""

import json

from timetrial.publish.contents import built_in_notebook
from timetrial.publish.drawing.theme import themed


def figure_function(name):
    """The `draw` of a built-in notebook, from its cell with that tag."""
    cells = json.loads(built_in_notebook(name).read_bytes())["cells"]
    (code,) = (cell["source"] for cell in cells if "draw" in cell["metadata"].get("tags", ()))
    names = {}
    exec("".join(code), names)
    return themed()(names["draw"])
