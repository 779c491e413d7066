"""Each tutorial notebook runs in a real kernel, with a small budget and a tiny language model."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "tutorials").glob("*.ipynb"))
SMALL = "STEPS = TEACHER_STEPS = 1024; ROWS, UPDATES, PULLS = 500, 10, 40"


@pytest.mark.full
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    if "MODEL" in parameters.source:
        from tests import tiny_llm

        parameters.source = f"MODEL, STEPS = {tiny_llm.saved(tmp_path / 'model')!r}, 2"
    else:
        parameters.source = SMALL

    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert any("image/png" in data for data in shown) == ("plot(" in path.read_text())
