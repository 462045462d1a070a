"""Run folders that releases 0.1 and 0.2 stored, which every later version must load and continue.

Each `continued.npz` holds the weights that the release itself reached `FURTHER_STEPS` later. Never remake either.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tf2rl_ports
from tests.all_ports.tiny import PRESETS, tiny
from tests.support import record, rows, saved
from tf2rl_ports.cli.main import main
from tf2rl_ports.config.identity import Record
from tf2rl_ports.training.configure import read_target
from tf2rl_ports.training.registry import PORTS

HERE = Path(__file__).parent
STORED = HERE / "format_1"
CONTINUED = {"format_1": HERE / "continued.npz", "release_0_2": HERE / "release_0_2" / "continued.npz"}
RUNS = sorted(
    f"{release}/{path.parent.name}" for release in CONTINUED for path in HERE.glob(f"{release}/*/run.json")
)
FURTHER_STEPS = 120
STORED_PORTS = sorted(path.name for path in STORED.iterdir() if path.is_dir())

ACT_WITH_TENSORFLOW_ALONE = """
import json, sys, numpy as np
sys.modules["tf2rl_ports"] = None
import tensorflow as tf
actions = {}
for folder in sys.argv[1:]:
    inputs = dict(np.load(folder + ".npz"))
    actions[folder] = tf.saved_model.load(folder).act(inputs.get("only", inputs)).numpy().tolist()
print(json.dumps(actions))
"""


def observations(space, count=20):
    """The same ones in every version of gymnasium."""
    rng = np.random.RandomState(0)

    def draw(part):
        if isinstance(part, gym.spaces.Discrete):
            return rng.randint(part.n)
        return rng.uniform(np.maximum(part.low, -3), np.minimum(part.high, 3)).astype(part.dtype)

    is_dict = isinstance(space, gym.spaces.Dict)
    return [
        {key: draw(space[key]) for key in sorted(space)} if is_dict else draw(space) for _ in range(count)
    ]


def batch_of(each):
    is_dict = isinstance(each[0], dict)
    return {key: np.array([one[key] for one in each]) for key in each[0]} if is_dict else np.array(each)


def behaviour(policy):
    each = observations(policy.spaces.observation, count=6)
    found = {"actions": np.array([policy.act(one) for one in each]).tolist()}
    if not policy.state_size:
        outputs = tf.nest.flatten(policy.model(batch_of(each)))
        found["outputs"] = np.concatenate([np.ravel(output) for output in outputs]).tolist()
    return found


def scene_folder(port):
    return [binding for binding in tiny(port) if "scene_dir" in binding]


def test_every_port_has_one():
    assert set(STORED_PORTS) == set(PORTS) == set(PRESETS)


def flat_weights(run):
    return np.concatenate([weight.ravel() for weight in saved(run)["weights"]])


def first_command(name):
    """The target, `env` and bindings that trained a stored run."""
    release, run = name.split("/")
    then = json.loads((HERE / release / "behaviour.json").read_text())[run]
    port = record(HERE / name)["port"]
    bindings = [*then.get("bindings", tiny(port)), *scene_folder(port)]
    return then.get("target", PRESETS[port]), then.get("env"), bindings


def marks_of(name):
    """The default tests take each port's latest runs, except Ape-X's, whose actor is a process."""
    release, run = name.split("/")
    has_later = release == "format_1" and f"release_0_2/{run}" in RUNS
    return pytest.mark.extended if run == "apex" or has_later else ()


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in RUNS])
def test_a_stored_run_loads_and_continues_as_in_its_release(name, tmp_path):
    release, key = name.split("/")
    run = shutil.copytree(HERE / name, tmp_path / key)
    before, episodes, weights = record(run), rows(run), flat_weights(run)
    then = json.loads((HERE / release / "behaviour.json").read_text())[key]
    for what, now in behaviour(tf2rl_ports.load(run, trust=key == "dqn_own_network")).items():
        np.testing.assert_allclose(now, then[what], atol=1e-5)

    target, env, bindings = first_command(name)
    command = {"out": run, "env": env, "bindings": bindings, "steps": before["agent_steps"] + FURTHER_STEPS}
    after = tf2rl_ports.train(target, **command)
    assert (after.status, after.preset) == ("finished", before["preset"])
    assert after.updates > before["updates"] > 0
    assert rows(run)[: len(episodes)] == episodes
    if (expected := np.load(CONTINUED[release]).get(key)) is not None:
        moved = np.abs(expected - weights).max()
        np.testing.assert_allclose(flat_weights(run), expected, rtol=0, atol=1e-3 * moved)
    # The checkpoint is now of this release, and the command still means this run.
    assert tf2rl_ports.train(target, **command) == after


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_keeps_its_values_as_a_folder_and_as_a_gin_file(name):
    run = HERE / name
    stored = Record.parse((run / "config.gin").read_text()).bindings
    for target in (run, run / "config.gin"):
        assert (
            read_target(target, trust="own_network" in name).config({}).bindings().items() >= stored.items()
        )


def test_a_command_that_no_longer_means_the_run_is_refused_with_one_that_does(tmp_path):
    run = shutil.copytree(HERE / "release_0_2" / "dqn", tmp_path / "run")
    with pytest.raises(tf2rl_ports.BadInput, match=f"`tf2rl-ports train {run}` continues it"):
        tf2rl_ports.train("dqn", out=run)


@pytest.mark.parametrize("port", STORED_PORTS)
def test_eval_films_and_prints_json(port, tmp_path, capsys):
    pytest.importorskip("pygame")
    flags = [
        "--episodes=1",
        "--json",
        f"--video={tmp_path}/a.gif",
        *(f"-p={each}" for each in scene_folder(port)),
    ]
    assert main(["eval", str(STORED / port), *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["mean_return"] == np.mean(result["returns"]) and result["mean_length"] >= 1
    with Image.open(tmp_path / "a.gif") as video:
        assert video.n_frames > 1


def test_a_picture_of_paths_is_refused_before_any_game_is_played(tmp_path, capsys):
    flags = [f"--picture={tmp_path}/a.png", f"--video={tmp_path}/a.gif"]
    assert main(["eval", str(STORED / "dqn"), *flags]) == 2
    assert "Only navigation" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.extended
def test_exported_policies_need_tensorflow_alone_and_act_alike(tmp_path):
    expected = {}
    for port in STORED_PORTS:
        policy, folder = tf2rl_ports.load(STORED / port), tf2rl_ports.export(STORED / port, tmp_path / port)
        each = observations(policy.spaces.observation)
        batch = batch_of(each)
        np.savez(f"{folder}.npz", **(batch if isinstance(batch, dict) else {"only": batch}))
        expected[str(folder)] = [policy.act(one) for one in each]
    output = subprocess.check_output(
        [sys.executable, "-c", ACT_WITH_TENSORFLOW_ALONE, *expected], cwd=tmp_path
    )
    for folder, actions in json.loads(output).items():
        np.testing.assert_allclose(actions, expected[folder], atol=1e-5)
