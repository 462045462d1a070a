"""The files of `examples/` that build on the agents, at a small size."""

import ast
import json

import pytest

from examples import munchausen_dqn, own_loop, tracker
from tests.support import ROOT, rows, tags

PUBLIC = {"tf2rl_ports", "tf2rl_ports.agents"}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_uses_only_public_names(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {module for module in modules if module.startswith("tf2rl_ports")} <= PUBLIC
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    attributes.discard("_replace")  # A named tuple's own.
    assert not {name for name in attributes if name.startswith("_") and not name.endswith("__")}


@pytest.mark.extended
def test_munchausen_logs_its_bonus():
    munchausen_dqn.main(1020)
    bonuses = [value for _, value in tags("runs/munchausen")["munchausen/bonus"]]
    assert len(bonuses) == 10 and all(-0.9 <= bonus < 0 for bonus in bonuses)


@pytest.mark.extended
def test_an_agent_trains_in_a_loop_of_ones_own(capsys, tmp_path):
    own_loop.main(600)
    assert "loss" in capsys.readouterr().out
    assert not any(tmp_path.iterdir())


@pytest.mark.extended
def test_the_tracker_hears_every_episode(tmp_path):
    tracker.main("file", 1200)
    settings, *lines = map(json.loads, (tmp_path / "runs/tracked/tracked.jsonl").read_text().splitlines())
    assert settings["dqn.steps"] == "1200"
    heard = [(line["step"], line["episode/return"]) for line in lines[:-1]]
    assert heard == [(int(row["agent_steps"]), float(row["return"])) for row in rows("runs/tracked")]
    assert "agent/loss_td_error" in lines[-2] and "evaluation/return" in lines[-1]
