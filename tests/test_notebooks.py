import inspect
import re
import textwrap

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook, new_output

from scripts.refresh_notebooks import FOLDER, drop_progress, execute, faults_of
from tf2rl_ports.run import console

SMALL = {
    "quick_start": "STEPS, FILMED_STEPS = 1100, 10",
    "dqn": "STEPS, FAULT_STEPS = 1100, 80",
    "ddpg": "STEPS = 400",
    "sac_and_td3": "STEPS, EPISODES = 1200, 1",
    "a3c_and_paac": "STEPS, STALENESS_STEPS, THREADS = 800, 100, [2]",
    "ppo": "STEPS, ABLATION_STEPS, SEEDS = 2048, 4096, 1",
    "apex": "STEPS, EPISODES = 1500, 2",
    "policy_gradient": "STEPS = 500",
    "navigation": "STEPS, EPISODES = 500, 1",
    "changing": "STEPS = 1100",
    "atari_with_resume": "STEPS_BEFORE, STEPS_AFTER = 1100, 1200",
    "gpus_and_speed": "STEPS, TIMED_STEPS = 1100, 8192",
}
EACH = pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ipynb")))


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def assert_pictures(notebook):
    for cell in code_cells(notebook):
        if re.search(r"(\.figure\(\)|Image\(.*|plt\.show\(\))$", cell.source):
            kinds = [kind for output in cell.outputs for kind in output.get("data", ())]
            assert "image/png" in kinds, cell.source


@pytest.mark.notebook
@EACH
def test_it_runs_at_a_small_size(name, tmp_path):
    notebook = read(name)
    (place,) = [
        index for index, cell in enumerate(notebook.cells) if "parameters" in cell.metadata.get("tags", ())
    ]
    notebook.cells.insert(place + 1, new_code_cell(SMALL[name]))
    execute(notebook, tmp_path)
    assert_pictures(notebook)


@EACH
def test_it_is_stored_as_one_whole_run(name):
    notebook = read(name)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert cells[0].source == code_cells(read("quick_start"))[0].source
    assert not faults_of(notebook)
    assert_pictures(notebook)


@EACH
def test_the_code_that_it_shows_is_todays(name):
    imported = {}
    for cell in code_cells(read(name)):
        exec("\n".join(re.findall(r"^from tf2rl_ports.*", cell.source, re.MULTILINE)), imported)
        if cell.source.startswith("show("):
            for function in eval(cell.source, {**imported, "show": lambda *functions: functions}):
                source = textwrap.dedent(inspect.getsource(function))
                assert source in cell.outputs[-1].data["text/markdown"], "Refresh the notebook."


@EACH
def test_its_links_lead_somewhere(name):
    text = "\n".join(cell.source for cell in read(name).cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\(([^)#]+)", text)
    assert links and [link for link in links if not (FOLDER / link).exists()] == []


def test_a_path_of_the_machine_is_not_stored():
    outputs = [new_output("stream", text="Saved in /home/me/runs/a, not runs/b/c.")]
    notebook = new_notebook(cells=[new_code_cell(outputs=outputs)])
    assert faults_of(notebook) == ["it shows the path /home/me/runs/a"]


def test_progress_lines_are_not_stored(monkeypatch, capsys):
    monkeypatch.setattr(console, "_PLAIN_LINE_SECONDS", 0.0)
    console.show_notices()
    console.Progress("run", 0, 40_000).update(20_000, {"return": 21.0})
    line = capsys.readouterr().err
    assert "20,000" in line
    outputs = [new_output("stream", text=text) for text in (line, f"Training.\n{line}Done.\n")]
    notebook = new_notebook(cells=[new_code_cell(outputs=outputs)])
    drop_progress(notebook)
    assert [output.text for output in notebook.cells[0].outputs] == ["Training.\nDone.\n"]


@pytest.mark.notebook
def test_the_first_cell_installs_on_colab_only(tmp_path):
    unset = code_cells(read("quick_start"))[0].source
    filled = unset.replace('SOURCE = ""', 'SOURCE = "git+file:///a/clone"')
    print_for_pip = "get_ipython().register_magic_function(lambda line: print(line), magic_name='pip')"
    sources = [print_for_pip, filled, "sys.modules['google.colab'] = sys", filled, unset]
    notebook = new_notebook(cells=list(map(new_code_cell, sources)))
    with pytest.raises(CellExecutionError, match=r"AssertionError.*Set SOURCE"):
        execute(notebook, tmp_path)
    assert not notebook.cells[1].outputs
    assert notebook.cells[3].outputs[0].text == 'install -q "tf2rl_ports[video] @ git+file:///a/clone"\n'
