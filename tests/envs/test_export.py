import contextlib
import resource
import subprocess
import sys
from pathlib import Path

import gin
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import tf2rl_ports
from tests.envs.support import batch_of, touch
from tests.envs.test_generated_spaces import Sampled
from tests.support import ROOT
from tf2rl_ports import BadInput
from tf2rl_ports.cli.main import main
from tf2rl_ports.config.trust import NO_TRUST
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.reading import part_at
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.training.presets import all_pretrained
from tf2rl_ports.training.registry import port_of
from tf2rl_ports.training.saved import find_policy

CARTPOLE = "pretrained:dqn/cartpole_corrected"
FORMATS = (".tflite", ".onnx")
PAIR = Box(-1, 1, (2,))


def untrained(port, folder, observation, action, *bindings):
    bindings = [f"{port}.{each}" for each in ("execution = 'eager'", *bindings)]
    return touch(port, lambda: Sampled(observation, action), folder, *bindings, steps=10)


def assert_files_act_alike(cases, folder):
    """A case is a run, its observations in order, and the path in them of each of the file's inputs."""
    wanted = {}
    for number, (run, observations, paths) in enumerate(cases):
        policy, actions = tf2rl_ports.load(run), []
        policy.xla, states = False, [policy.state]
        for observation in observations:
            actions.append(policy.act(observation))
            states.append(policy.state)
        inputs = {
            name: np.array([part_at(each, path) for each in observations]) for name, path in paths.items()
        }
        inputs = {name: each.astype("f4") if each.dtype == "f8" else each for name, each in inputs.items()}
        outputs = {
            "actions": np.array(actions, "f4" if policy.spaces.continuous else policy.spaces.action.dtype)
        }
        if policy.state_size:
            inputs["state"], outputs["next_state"] = np.array(states[:-1]), np.array(states[1:])
        for suffix in FORMATS:
            file = tf2rl_ports.export(run, folder / f"{number}{suffix}")
            np.savez(f"{file}.in.npz", **inputs)
            wanted[file] = outputs
    subprocess.run([sys.executable, Path(__file__).with_name("without_tensorflow.py"), *wanted], check=True)
    for file, outputs in wanted.items():
        given = dict(np.load(f"{file}.out.npz"))
        assert given.keys() == outputs.keys()
        for name, values in outputs.items():
            np.testing.assert_allclose(given[name], values, atol=1e-4, err_msg=f"{file} {name}", strict=True)


@pytest.mark.extended
def test_files_act_alike_without_tensorflow(tmp_path):
    mixed = Dict(
        {
            "image": Box(0, 255, (3, 12, 12), np.uint8),
            "arm": Tuple([Box(-9, 9, (2,), np.float64), Discrete(3, start=2)]),
            "state": MultiBinary(3),
            "note": Text(3),
        }
    )
    paths = {"image": ["image"], "arm_0": ["arm", 0], "arm_1": ["arm", 1], "state_": ["state"]}
    whole = {"observations": []}
    cases = []
    for number, (observation, action, inputs, *bindings) in enumerate(
        [
            (mixed, Box(0.1, 0.7, (2,), np.float64), paths, "normalize_observations = True"),
            (Box(0, 255, (40, 40, 2), np.uint8), MultiDiscrete([2, 3], start=[1, -1]), whole),
            (mixed, Discrete(3, start=-1, dtype=np.int32), paths, "lstm_units = 4"),
            (Box(0, 1, (6, 6, 2), bool), MultiBinary(3), whole),
        ]
    ):
        observation.seed(0)
        run = untrained("paac", tmp_path / f"run{number}", observation, action, *bindings)
        cases.append((run, [observation.sample() for _ in range(8)], inputs))
    assert_files_act_alike(cases, tmp_path)


@pytest.mark.slow
def test_every_shipped_policy_acts_alike_in_both_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Navigation generates its rooms here.
    cases = []
    for name in all_pretrained():
        config, policy = find_policy(f"pretrained:{name}").build(NO_TRUST)
        policy.xla, observations = False, []
        with config.in_gin(), contextlib.closing(port_of(config).make_env(config.settings)) as env:
            player, rng = Player(env, seed=0), np.random.default_rng(0)
            for _ in range(100):
                observations.append(player.observation)
                if any(player.step(policy.draw(player.observation, rng))[2:]):
                    player.reset()
        keys = observations[0] if isinstance(observations[0], dict) else ()
        assert len({str(policy.act(each)) for each in observations}) > 1
        cases.append(
            (f"pretrained:{name}", observations, {key: [key] for key in keys} or {"observations": []})
        )
    assert_files_act_alike(cases, tmp_path)


@pytest.mark.extended
def test_the_example_plays_with_only_gymnasium_and_onnx_runtime(tmp_path):
    assert main(["export", CARTPOLE, str(tmp_path / "policy.onnx")]) == 0
    alone = "import runpy, sys; sys.modules.update(tensorflow=None, tf2rl_ports=None); "
    alone += "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    command = [
        sys.executable,
        "-c",
        alone,
        ROOT / "examples/play_exported_onnx.py",
        "policy.onnx",
        "CartPole-v1",
    ]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "Score: 500.0\n"


@gin.configurable
def with_a_bessel_function(shape, size):
    bessel = keras.layers.Lambda(tf.math.bessel_i0e, output_shape=shape)
    return keras.Sequential([keras.Input(shape), bessel, keras.layers.Dense(size)])


@pytest.mark.extended
def test_an_operation_that_a_format_lacks_is_named(tmp_path, capsys):
    run = touch("dqn", "CartPole-v1", tmp_path / "run", "dqn.network = @with_a_bessel_function", steps=2)
    for suffix in FORMATS:
        assert main(["export", str(run.path), str(tmp_path / f"policy{suffix}")]) == 2
        assert "it has no operation BesselI0e. Export it as a SavedModel" in capsys.readouterr().err
    assert [each.name for each in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("name", ["folder", "policy.tflite"])
def test_an_export_that_acts_otherwise_is_not_kept(name, tmp_path, monkeypatch):
    act = Policy.act
    monkeypatch.setattr(Policy, "act", lambda policy, observation: 1 - act(policy, observation))
    with pytest.raises(BadInput, match="does not act as the policy does"):
        tf2rl_ports.export(CARTPOLE, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["folder", "policy.tflite"])
def test_a_full_disk_is_named_and_nothing_is_left(name, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(BadInput, match=rf"Cannot write .*{name}: .*File too large"):
            tf2rl_ports.export(CARTPOLE, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["notes", "policy.onnx", "policy.TFLITE"])
def test_no_file_is_overwritten(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(BadInput, match="exists already"):
        tf2rl_ports.export(CARTPOLE, tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"


def test_integer_keys_are_given_as_text_and_wrappers_are_named(tmp_path):
    space = Dict({0: PAIR, 1: Box(-1, 1, (2,), np.float64)}, seed=0)
    run = untrained("paac", tmp_path / "run", space, Dict(turn=PAIR), "wrappers = [@flatten_action]")
    folder, seen = tf2rl_ports.export(run, tmp_path / "export"), [space.sample() for _ in range(3)]
    actions = tf.saved_model.load(folder).act(batch_of([{"0": each[0], "1": each[1]} for each in seen]))
    np.testing.assert_allclose(actions, list(map(tf2rl_ports.load(run).act, seen)), atol=1e-6)
    assert "not built in. Play the environment through flatten_action." in (folder / "README.txt").read_text()
