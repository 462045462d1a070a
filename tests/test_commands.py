import logging
import subprocess
import sys
import zipfile
from pathlib import Path
from shutil import copy, copytree, ignore_patterns
from types import SimpleNamespace

import pytest

import tf2rl_ports
from tests.support import ROOT, command_environment, command_line, rows
from tf2rl_ports.cli.main import main
from tf2rl_ports.errors import BadInput, exit_code_of
from tf2rl_ports.training.presets import all_presets

STORED = ROOT / "tests" / "all_ports" / "format_1" / "dqn"

WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
from tf2rl_ports.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(("argument", "shown"), [("--help", "reproduce"), ("list", "nav_dqn/thor_corrected")])
def test_help_and_list_need_no_tensorflow(argument, shown):
    assert shown in subprocess.check_output(
        [sys.executable, "-c", WITHOUT_TENSORFLOW, argument], text=True, cwd=ROOT
    )


def test_python_m_imports_nothing_from_the_working_directory(tmp_path):
    for name in ("argparse", "difflib"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('planted')")
    subprocess.run(
        command_line("list"), cwd=tmp_path, env=command_environment(), check=True, capture_output=True
    )


def test_the_wheel_holds_every_module_and_finds_its_presets(tmp_path):
    source = tmp_path / "source"
    for folder in ("tf2rl_ports", "gin"):
        copytree(ROOT / folder, source / folder, ignore=ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        copy(ROOT / name, source)
    shipped = [path.relative_to(source).as_posix() for path in (source / "tf2rl_ports").rglob("*.*")]
    build = "import setuptools.build_meta as backend; backend.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert set(shipped) <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    find = "from tf2rl_ports.training.presets import all_presets as a\nfor p in a().values(): print(p.path)"
    found = subprocess.check_output(
        [sys.executable, "-c", find], cwd=tmp_path / "site", text=True
    ).splitlines()
    assert len(found) == len(all_presets())
    assert all(Path(path).is_relative_to(tmp_path / "site" / "tf2rl_ports") for path in found)


def test_show_prints_a_configuration_that_can_be_trained_and_its_needs(capsys):
    assert main(["show", "dqn/pong_paper", "--seed", "7"]) == 0
    shown = capsys.readouterr().out
    assert {"dqn.seed = 7", "deepmind_atari.sticky_actions = 0.0"} <= set(shown.splitlines())
    assert "stored transitions take 7.1 GB" in shown and "1,687,206 parameters" in shown


def test_train_takes_the_origins_flags_and_says_where_the_results_are(tmp_path, capsys):
    flags = [
        "--gin_params",
        "dqn.eval_video = True",
        "--gpu_id",
        "0",
        "--google_colab",
        "False",
        "--steps",
        "1.2e2",
    ]
    pytest.importorskip("imageio_ffmpeg")
    assert main(["train", "dqn/cartpole", "--log_dir", str(tmp_path), *flags]) == 0
    run = tmp_path / "dqn-cartpole-seed123"
    assert f"Results are in {run}\n" in capsys.readouterr().out
    frames, _ = sys.modules["imageio_ffmpeg"].count_frames_and_secs(run / "videos" / "step-000000120.mp4")
    assert frames == float(rows(run, "evals.csv")[0]["mean_length"]) + 1
    assert tf2rl_ports.train("dqn/cartpole", prev_log=run, steps=130).agent_steps == 130


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval", "absent"], "does not exist"),
        (["eval", STORED, "--episodes", "0"], "--episodes"),
        (["eval", STORED, "--video", "a.avi"], ".mp4 or .gif"),
        (["eval", STORED, "--picture", "a.png"], "Only navigation"),
        (["eval", STORED, "-p", "dqn.hidden_units = [9]"], "does not fit the network"),
        (["eval", STORED, "-p", "dqn.env_name = Acrobot-v1"], "actions were Discrete(2)"),
        (["export", STORED, ROOT / "docs"], "exists already"),
    ],
)
def test_bad_input_to_eval_and_export(arguments, message, capsys):
    assert main(list(map(str, arguments))) == 2
    assert message in capsys.readouterr().err


def test_an_mp4_without_its_extra_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(BadInput, match=r"pip install '\.\[video\]'"):
        tf2rl_ports.evaluate(STORED, video=tmp_path / "a.mp4")


def test_load_builds_no_environment(monkeypatch):
    monkeypatch.setattr("gymnasium.make", None)
    assert tf2rl_ports.load(STORED).model.output_shape == (None, 2)


def test_errors_and_notices_are_written_whole_since_ranks_share_their_stream(monkeypatch):
    def fail():
        logging.getLogger("tf2rl_ports").warning("Rank %d is slow.", 1)
        error = BadInput("Rank 1 failed.")
        error.add_note("In epoch 3.")
        raise error

    writes = []
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=writes.append, flush=lambda: None))
    assert exit_code_of(fail) == 2
    assert writes == ["Warning: Rank 1 is slow.\n", "error: Rank 1 failed. In epoch 3.\n"]
