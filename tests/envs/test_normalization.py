import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import tf2rl_ports
from tests import odd_envs
from tests.envs.support import assert_export_acts_alike, learn, odd, touch
from tests.support import assert_same_state, saved
from tf2rl_ports.envs.make import check_api, make_env, protocol_of
from tf2rl_ports.envs.normalizers import RewardNormalizer
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.reading import Handling
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl import layers, weights
from tf2rl_ports.rl.encoders import RunningNormalization
from tf2rl_ports.training.environment import notices_of

READINGS = np.float32([[900], [1100]])


def statistics(model):
    return {weight.name: weight.numpy() for weight in model.weights if weight.name.startswith("running_")}


def test_the_layer_pools_the_batches_of_training_alone():
    layer, values = RunningNormalization(), np.random.default_rng(0).normal(1000, 5, (30, 2)).astype("f4")
    for batch in np.split(values, [3, 4, 20]):
        layer(batch, training=True)
    outputs = layer(np.concatenate([values, [[1e9, -1e9]]]))
    np.testing.assert_allclose(outputs[:-1], (values - values.mean(0)) / values.std(0), atol=1e-3)
    assert outputs[-1].numpy().tolist() == [10, -10] and layer.count.numpy() == 30


def test_a_slow_target_network_has_the_current_statistics():
    model = keras.Sequential([keras.Input((1,)), RunningNormalization()])
    target = weights.copy_of(model)
    model(READINGS, training=True)
    weights.blend_into(target, model, tau=0.01)
    np.testing.assert_allclose(target(READINGS), [[-1], [1]])


@pytest.mark.extended
def test_gymnasiums_wrapper_is_saved_frozen_and_exported(tmp_path):
    bindings = ["import tests.odd_envs", "dqn.wrappers = [@normalised]"]
    run = learn(odd("Threshold"), tmp_path / "run", *bindings)
    assert tf2rl_ports.evaluate(run, 20).mean_return == 1
    assert statistics(tf2rl_ports.load(run).model)["running_mean"] == pytest.approx(1000, abs=20)
    assert assert_export_acts_alike(run, tmp_path / "export", READINGS) == [0, 1]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("port", "env"),
    [("dqn", "Threshold"), ("ddpg", "Narrow"), ("paac", "Threshold"), ("mpi_pg", "Threshold")],
)
def test_a_normalised_run_resumes_exactly(port, env, tmp_path):
    bindings = [f"{port}.normalize_observations = True", f"{port}.normalize_rewards = True"]
    bindings += ["ddpg.action_clip = 1"] * (port == "ddpg")
    for name, stops in (("unbroken", [60]), ("resumed", [40, 60])):
        for steps in stops:
            touch(port, odd(env), tmp_path / name, *bindings, steps=steps)
    for part in ("policy", "state"):
        assert_same_state(saved(tmp_path / "unbroken", part), saved(tmp_path / "resumed", part))
    assert statistics(tf2rl_ports.load(tmp_path / "resumed").model)["running_count"] > 0
    assert saved(tmp_path / "resumed", "state")["loop"]["reward_normalizer"]["moments"][0] >= 60


def cleanrl_style():
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(odd_envs.Threshold()))
    env = wrappers.TransformObservation(env, lambda each: np.clip(each, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda each: np.clip(each, -10, 10))


@pytest.mark.parametrize("given", [cleanrl_style, cleanrl_style()], ids=["factory", "instance"])
def test_both_wrappers_and_their_clipping_are_taken_over_and_scores_stay_raw(given):
    env = make_env(given, handling=Handling())
    assert env.observation_space.reading.fields[0].normalize and protocol_of(env)["normalize_rewards"]
    player = Player(env, seed=0)
    assert player.step(int(player.observation[0] > 1000))[1] == 1 and player.observation[0] in (900, 1100)
    assert player.reset() == [(1, 1)]
    if isinstance(given, gym.Env):
        assert abs(given.reset(seed=0)[0][0]) <= 10


class Passing(gym.Wrapper):
    def step(self, action):
        return self.env.step(action)


class Bonus(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + 0.1, *rest


class Doubling(gym.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        observation *= 2
        return observation, *rest


def squashed(env):
    return wrappers.TransformObservation(env, np.tanh, None)


@pytest.mark.parametrize("in_settings", [False, True])
@pytest.mark.parametrize(
    ("normalizer", "harmless", "changing"),
    [
        (wrappers.NormalizeReward, Doubling, Bonus),
        (wrappers.NormalizeObservation, Bonus, Doubling),
        (wrappers.NormalizeObservation, Passing, squashed),
    ],
)
def test_a_wrapper_that_changes_a_normalisers_output_is_refused(normalizer, harmless, changing, in_settings):
    def made(wrap, rules=3):
        inner, outer = (lambda env: env, [wrap]) if in_settings else (wrap, [])
        return make_env(
            lambda: inner(normalizer(odd_envs.Cue())), wrappers=outer, handling=Handling(rules=rules)
        )

    assert len(check_api(made(harmless))) == len(check_api(made(changing, rules=2))) == 2
    with pytest.raises(BadInput, match=f"changes the output of {normalizer.__name__}"):
        check_api(made(changing))


def test_state_that_does_not_reach_everywhere_is_named():
    class Centred(gym.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.moments = wrappers.utils.RunningMeanStd(shape=(2,))

        def observation(self, observation):
            self.moments.update(observation[None])
            return observation - self.moments.mean

    with pytest.raises(BadInput, match="Centred keeps moments"):
        list(notices_of(make_env(odd("Plain"), wrappers=[Centred]), "dqn"))
    lost, afresh = notices_of(make_env(odd("Plain"), wrappers=[Centred]), "dqn", is_older=True)
    assert "Centred keeps moments" in lost and "dqn.normalize_observations" in afresh


def test_flags_are_not_standardised_except_in_a_run_that_was_stored_so():
    source = Dict(a=MultiBinary(2), b=Box(0, 1, (2,), np.int8), c=Discrete(2), d=Box(0, 1, (1,)))
    env = wrappers.TransformObservation(odd_envs.Cue(), None, source)
    spaces = Spaces.of(make_env(lambda: env, handling=Handling(normalize_observations=True)))
    stored = spaces.state()
    reading = stored["observation"]["reading"]
    reading.update(normalize=True, fields=[field[:4] for field in reading["fields"]])
    batch = np.float32([[1, 0, 1, 0, 0, 0], [0, 1, 0, 1, 1, 1]])
    for space, flags in ((spaces.observation, [1, 0]), (Spaces.from_state(stored).observation, [1, -1])):
        features = keras.Model(*layers.observation_input(space))(batch, training=True)
        np.testing.assert_allclose(features[0], [*flags, *flags, 1, 0, -1], atol=1e-6)


def test_rewards_are_divided_by_the_deviation_of_all_workers_returns():
    normalizer, returns = RewardNormalizer(gamma=0.5), [8, 2, 8 / 2 + 4, 6]
    normalizer(8.0, False), normalizer(2.0, True, worker=1), normalizer(4.0, False)
    assert normalizer(6.0, False, worker=1) == pytest.approx(6 / np.std(returns), rel=1e-3)
