import inspect
import json
import re

import pytest
import tensorflow as tf

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.config.hill_climbing import HillClimbing
from tests.support import assert_same_state, rows, saved
from tf2rl_ports.cli.main import main
from tf2rl_ports.errors import BadInput
from tf2rl_ports.training.configure import read_target

NAME = "tests.config.hill_climbing:HillClimbing"


@pytest.mark.extended
def test_a_port_from_outside_does_all_that_a_stock_one_does(tmp_path, capsys):
    whole = tf2rl_ports.train(
        HillClimbing, out=tmp_path / "whole", steps=3000, bindings="HillClimbing.noise = 0.5"
    )
    part = str(tmp_path / "part")
    assert main(["train", NAME, "--out", part, "--steps", "300", "-p", "hill_climbing.noise = 0.5"]) == 0
    assert main(["train", part, "--steps", "3000"]) == 0
    assert_same_state(saved(whole), saved(part))
    assert rows(whole) == rows(part)
    assert (whole.port, tf2rl_ports.evaluate(part, 2).mean_return > 100) == (NAME, True)

    exported = tf.saved_model.load(tf2rl_ports.export(part, tmp_path / "model"))
    assert exported.act([[0.0, 0.0, 0.1, 0.1]])[0] == tf2rl_ports.load(part).act([0.0, 0.0, 0.1, 0.1])
    assert main(["report", part, "--out", str(tmp_path / "report.html")]) == 0
    assert "HillClimbing" in (tmp_path / "report.html").read_text()
    capsys.readouterr()
    assert main(["show", f"{part}/config.gin"]) == 0
    assert "HillClimbing.noise = 0.5" in capsys.readouterr().out.splitlines()


def test_the_example_port_needs_only_public_names():
    source = inspect.getsource(inspect.getmodule(HillClimbing))
    assert re.findall(r"tf2rl_ports[\w.]*", source) == ["tf2rl_ports"]


def test_a_subclass_of_a_stock_port_keeps_its_bindings_and_is_another_run(module, tmp_path):
    module(
        "mine",
        """
        from tf2rl_ports.training.registry import get_port

        class Halved(type(get_port("dqn"))):
            def evaluate(self, settings, policy, episodes, *more):
                return super().evaluate(settings, policy, -(-episodes // 2), *more)
        """,
    )
    options = {"out": tmp_path / "run", "steps": 5, "bindings": tiny("dqn")}
    run = tf2rl_ports.train("mine:Halved", gin_file="dqn/cartpole", **options)
    assert len(tf2rl_ports.evaluate(run, 4).returns) == 2
    assert (
        read_target(run.path / "config.gin").port == json.loads((run.path / "run.json").read_text())["port"]
    )
    with pytest.raises(BadInput, match="holds a run of mine:Halved, not of dqn"):
        tf2rl_ports.train("dqn/cartpole", **options)


@pytest.mark.parametrize("binding", ["", "HillClimbing.noise = 0.5"])
def test_a_gin_file_that_imports_a_port_is_a_target(binding, tmp_path):
    (tmp_path / "mine.gin").write_text(f"import tests.config.hill_climbing\n{binding}")
    run = tf2rl_ports.train(tmp_path / "mine.gin", out=tmp_path / "run", steps=20)
    assert run.port == NAME and binding in (run.path / "config.gin").read_text()
    assert tf2rl_ports.train(run, steps=500).agent_steps >= 500


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("absent_module:Port", "Cannot import absent_module"),
        ("tests.config.hill_climbing:Absent", "has no Absent"),
        ("tests.config.hill_climbing:Climber", "not a subclass of tf2rl_ports.Port"),
        ("tests.config.hill_climbing:Port", "lacks make_env, plan, policy, trainer"),
        (type("Bare", (HillClimbing,), {"settings_type": dict}), "needs a settings_type"),
        (HillClimbing(), "a port's class"),
    ],
)
def test_what_is_no_port_is_refused(target, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        tf2rl_ports.train(target, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
