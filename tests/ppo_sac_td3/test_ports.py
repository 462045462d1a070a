"""What is particular to these three ports. Their updates are in the parity tests."""

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.environments import registered
from tests.support import assert_same_run, bindings_for, record, saved, tags, trainer_of
from tf2rl_ports.agents import PPO
from tf2rl_ports.cli.main import main


def train(target, out, steps, env=None, **values):
    bindings = [*tiny(target), *bindings_for(target.partition("/")[0], **values)]
    return tf2rl_ports.train(target, out=out, steps=steps, env=env, bindings=bindings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sac", "--env=CartPole-v1"], "Discrete(2)"),
        (["td3", f"--env={registered(action_space=Box(-np.inf, np.inf, (1,)))}"], "finite bounds"),
        (["ppo", "-p=ppo.minibatches = 7"], "minibatches = 7 does not divide a rollout of 8 x 256"),
        (["ppo", "-p=ppo.lstm_units = 4", "--workers=3"], "ppo.num_envs a multiple of 8"),
    ],
)
def test_what_cannot_work_is_refused_with_what_to_change(arguments, message, tmp_path, capsys):
    assert main(["train", *arguments, f"--out={tmp_path}/run"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("space", [MultiDiscrete([2, 3]), MultiBinary(2), Box(-3, 5, (2,))], ids=str)
def test_ppo_takes_every_kind_of_action(space, tmp_path):
    run = train("ppo", tmp_path, 20, registered(action_space=space))
    assert space.contains(tf2rl_ports.load(run).act(np.ones(2, np.float32)))


@pytest.mark.extended
@pytest.mark.parametrize(
    "values", [{"lstm_units": 3}, {"normalize_observations": True, "normalize_at": "step"}], ids=str
)
def test_ppo_continues_bit_for_bit(values, tmp_path):
    train("ppo", tmp_path / "parts", 20, **values)
    assert_same_run(*(train("ppo", tmp_path / name, 40, **values) for name in ("parts", "whole")))


@pytest.mark.parametrize("port", ["ppo", "sac", "td3"])
@pytest.mark.extended
def test_a_burst_of_updates_equals_one_at_a_time(port, tmp_path):
    fast, plain = (train(port, tmp_path / each, 40, execution=each) for each in ("fast", "plain"))
    assert record(fast)["updates"] == record(plain)["updates"] > 10
    for ours, theirs in zip(saved(fast)["weights"], saved(plain)["weights"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(("target_entropy", "direction"), [(5.0, 1), (-5.0, -1), (None, 0)])
def test_the_temperature_moves_to_keep_the_entropy(target_entropy, direction, tmp_path):
    run = train("sac", tmp_path, 40, target_entropy=target_entropy)
    alphas = [value for _, value in tags(run)["alpha"]]
    assert np.sign(alphas[-1] - alphas[0]) == direction


@pytest.mark.parametrize(
    ("target", "is_terminal"), [("td3", False), ("td3/origin", True), ("td3/pendulum", False)]
)
def test_only_the_origins_defaults_take_pendulums_time_limit_for_an_ending(target, is_terminal):
    loop = trainer_of(target, tiny(target), env_name="Pendulum-v1").loop
    loop.episode.steps = 200
    assert loop.is_terminal(terminated=False, truncated=True) == is_terminal


@pytest.mark.parametrize(
    ("target", "low", "high"), [("sac", [0, -1], [3, 7]), ("sac/origin", [-3, -3], [3, 3])]
)
def test_only_the_origin_gives_every_dimension_the_first_ones_bound(target, low, high):
    env = registered(action_space=Box(np.float32([0, -1]), np.float32([3, 7])))
    spaces = trainer_of(target, tiny(target), env_name=env).agent.spaces
    np.testing.assert_allclose([spaces.to_env(np.full(2, side)) for side in (-1, 1)], [low, high])


def test_an_agent_that_remembers_an_episode_is_reset_and_needs_one_environment(tmp_path):
    class Remembering(PPO):
        resets = 0

        def reset(self):
            Remembering.resets += 1

    def train_on(count):
        bindings = [*tiny("ppo"), *bindings_for("ppo", num_envs=count, minibatches=1, eval_episodes=0)]
        tf2rl_ports.train(
            "ppo", agent=Remembering, env=registered(), out=tmp_path, steps=20, bindings=bindings
        )

    with pytest.raises(tf2rl_ports.BadInput, match="--workers 1"):
        train_on(2)
    train_on(1)
    assert Remembering.resets == 4
