"""The files of `examples/` that build on the agents, at a small size."""

import ast
import json

import keras
import numpy as np
import pytest

import tf2rl_ports
from examples import munchausen_dqn, own_loop, td3, tracker
from tests.all_ports.tiny import tiny
from tests.support import ROOT, assert_same_run, rows, saved, tags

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
    assert not {name for name in attributes if name.startswith("_") and not name.endswith("__")}


@pytest.mark.extended
def test_td3_continues_bit_for_bit_and_updates_alike_on_two_devices():
    def train(out, steps, devices=1):
        options = {"out": out, "steps": steps, "devices": devices, "bindings": tiny("ddpg")}
        return tf2rl_ports.train("ddpg/pendulum_corrected", agent=td3.TD3, **options)

    train("parts", 32)
    assert_same_run(train("parts", 45), train("whole", 45))
    one, two = (saved(run, "state")["agent_rest"]["added"] for run in ("whole", train("two", 45, devices=2)))
    assert set(one) == {"twin", "target_twin"}
    for ours, theirs in zip(
        [*keras.tree.flatten(one), *saved("whole")["weights"]],
        [*keras.tree.flatten(two), *saved("two")["weights"]],
        strict=True,
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.extended
def test_td3_runs_as_a_script():
    td3.main(2010)
    assert len(tags("runs/td3")["twin_q"]) == 2 * len(tags("runs/td3")["actor_loss"]) + 1 == 9


@pytest.mark.slow
def test_td3_swings_the_pendulum_up():
    td3.main()
    assert float(rows("runs/td3", "evals.csv")[-1]["mean_return"]) > -200


@pytest.mark.extended
def test_munchausen_logs_its_bonus():
    munchausen_dqn.main(1020)
    bonuses = [value for _, value in tags("runs/munchausen")["munchausen/bonus"]]
    assert len(bonuses) == 10 and all(-0.9 <= bonus < 0 for bonus in bonuses)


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
