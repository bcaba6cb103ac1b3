from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.models import save, tiny

NOTEBOOK = Path(__file__).parents[2] / "examples/quickstart.ipynb"


@pytest.mark.usefixtures("leaves_nothing")
def test_the_example_notebook_runs(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITION_HOME", str(stack.home))
    monkeypatch.setenv("MODEL", str(save(tiny("qwen3"), tmp_path / "notebook-model")))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = NotebookClient(nbformat.read(NOTEBOOK, as_version=4), timeout=300).execute()
    shown = [cell.outputs[-1].data for cell in notebook.cells if cell.get("outputs")]
    record, stages, reply, same_artifact, table, statuses = shown
    assert ">deployed<" in record["text/html"]
    assert "stress_check" in stages["text/plain"]
    assert reply["text/html"].count("<tr>") == 1 + 4
    assert same_artifact["text/plain"] == "True"
    assert "notebook-model_v2" in table["text/html"]
    assert statuses["text/plain"] == "['torndown', 'torndown']"
