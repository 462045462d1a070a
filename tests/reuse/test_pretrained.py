import re

import keras
import numpy as np
import pytest

import tf2rl_ports
from tf2rl_ports.cli.main import main
from tf2rl_ports.training import presets
from tf2rl_ports.training.presets import find_preset

SHIPPED = presets.all_pretrained()


def test_each_is_listed_with_its_making_and_all_fit_the_limit(capsys):
    assert SHIPPED and main(["list"]) == 0
    listed = capsys.readouterr().out
    for name, each in SHIPPED.items():
        assert find_preset(name) and f"pretrained:{name} " in listed and each.command in listed
        assert each.command.startswith(f"tf2rl-ports train {name}") and re.fullmatch(
            "[0-9a-f]{7,}", each.commit
        )
    assert set(presets.PRETRAINED_FOLDER.glob("*/*.npz")) == {each.path for each in SHIPPED.values()}
    assert sum(each.path.stat().st_size for each in SHIPPED.values()) <= presets.MAX_PRETRAINED_BYTES


@pytest.mark.parametrize("name", ["a3c/pong_tuned", "paac/pendulum_tuned", "nav_a3c/four_scenes"])
def test_a_model_with_a_ports_own_layers_loads_from_a_keras_file(name, tmp_path):
    model = tf2rl_ports.load(f"pretrained:{name}").model
    model.save(tmp_path / "x.keras")
    np.testing.assert_equal(keras.models.load_model(tmp_path / "x.keras").get_weights(), model.get_weights())


@pytest.mark.parametrize("name", SHIPPED)
def test_each_plays_briefly(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Navigation generates its rooms here.
    port = name.partition("/")[0]
    bindings = [f"{port}.eval_max_steps = 20", f"{port}.execution = 'plain'"]
    result = tf2rl_ports.evaluate(f"pretrained:{name}", 1, bindings=bindings)
    assert result.agent_steps == SHIPPED[name].agent_steps and 0 < result.mean_length <= 20


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_each_scores_about_what_it_records(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = tf2rl_ports.evaluate(f"pretrained:{name}", SHIPPED[name].episodes)
    assert result.mean_return == pytest.approx(SHIPPED[name].mean_return, rel=0.2)


def test_one_starts_a_run_and_an_unknown_one_is_refused(tmp_path, capsys):
    name = "dqn/cartpole_corrected"
    flags = ["--steps=1", f"--out={tmp_path}", "-p=dqn.num_eval_episodes=0", "-p=dqn.execution='eager'"]
    assert main(["train", name, f"--init_from=pretrained:{name}", *flags]) == 0
    ours, theirs = (tf2rl_ports.load(each).model.get_weights() for each in (tmp_path, f"pretrained:{name}"))
    assert all((one == other).all() for one, other in zip(ours, theirs, strict=True))
    assert main(["eval", "pretrained:dqn/cartpole_corected"]) == 2
    assert f"Did you mean {name}?" in capsys.readouterr().err
