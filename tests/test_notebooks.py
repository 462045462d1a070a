import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT


@pytest.mark.notebook
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_pictures(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TF2RL_PORTS_REDUCED", "1")
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    for cell in notebook.cells:
        if any(shows in cell.source for shows in (".figure()", "Image(", "plt.show()")):
            assert any(
                kind.startswith("image/") for output in cell.outputs for kind in output.get("data", ())
            ), cell.source
