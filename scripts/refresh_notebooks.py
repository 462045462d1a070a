"""Runs notebooks at full size in an empty folder, and stores them with their outputs.

python scripts/refresh_notebooks.py [NAME ...]
"""

import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent.parent / "notebooks"
MAX_BYTES = 1_000_000
_ABSOLUTE_PATH = re.compile(r"(?<![\w.:/<~])/[a-z]+/[\w./-]+")
_PROGRESS_LINE = re.compile(r"^step [\d,/]+  [\d,]+ steps/s.*\n", re.MULTILINE)


def execute(notebook: nbformat.NotebookNode, folder: Path | str) -> None:
    options = {"record_timing": False, "coalesce_streams": True}
    NotebookClient(notebook, resources={"metadata": {"path": str(folder)}}, **options).execute()


def drop_progress(notebook: nbformat.NotebookNode) -> None:
    """A run's progress lines tell only how busy the machine was."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            for output in cell.outputs:
                if output.output_type == "stream":
                    output.text = _PROGRESS_LINE.sub("", output.text)
            cell.outputs = [output for output in cell.outputs if output.get("text") != ""]


def faults_of(notebook: nbformat.NotebookNode) -> list[str]:
    """Why it should not be stored."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    texts = [output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs]
    faults = [f"it shows the path {path}" for path in _ABSOLUTE_PATH.findall("\n".join(texts))]
    if (size := len(nbformat.writes(notebook).encode())) >= MAX_BYTES:
        faults.append(f"it has {size:,} bytes")
    return faults


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        execute(notebook, folder)
    drop_progress(notebook)
    if faults := faults_of(notebook):
        sys.exit(f"{path.name} is left as it was: {'; '.join(faults)}.")
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size:,} bytes", flush=True)


if __name__ == "__main__":
    for each in [FOLDER / f"{name}.ipynb" for name in sys.argv[1:]] or sorted(FOLDER.glob("*.ipynb")):
        refresh(each)
