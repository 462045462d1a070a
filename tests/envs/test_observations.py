import shutil
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import tf2rl_ports
from tests import odd_envs
from tests.envs.support import assert_export_acts_alike, learn, odd, touch
from tests.support import saved, trainer_of
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.envs.reading import Handling, Observed, Reading, reading_of
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.envs.wrappers import flatten_observation
from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl import encoders, layers


def pixels(*shape, dtype=np.uint8, high=255):
    return Box(0, high, shape, dtype)


def numbers(*shape):
    return Box(-np.inf, np.inf, shape)


def seen(space, **handling):
    reading = reading_of(space, Handling(**handling))
    return Observed(reading) if reading else space


def convolutions(model):
    return sum(len(weight.shape) == 4 for weight in model.weights)


@pytest.mark.parametrize(
    ("space", "words"),
    [
        (pixels(84, 84, 4), "84x84 image of 4 channels, divided by 255"),
        (pixels(3, 64, 48), "64x48 image of 3 channels, divided by 255"),
        (pixels(84, 84), "84x84 image of 1 channel, divided by 255"),
        (pixels(4, 96, 96, 3), "96x96 image of 12 channels, divided by 255"),
        (pixels(4, 3, 40, 40), "40x40 image of 12 channels, divided by 255"),
        (pixels(7, 7, 3), "7x7 image of 3 channels, divided by 255"),
        (pixels(7, 7, 20, high=1), "7x7 image of 20 channels"),
        (pixels(10, 10, 4, dtype=bool, high=1), "10x10 image of 4 channels"),
        (pixels(40, 40, 1, dtype=np.float32), "40x40 image of 1 channel, divided by 255"),
        (pixels(16, 16, 1, dtype=np.uint16, high=65535), "16x16 image of 1 channel, divided by 65535"),
        (Box(-1, 1, (4, 20, 20)), "20x20 image of 4 channels"),
        (numbers(4, 84, 84), "84x84 image of 4 channels"),
        (numbers(5, 5), "vector"),
        (numbers(4, 15, 7), "vector"),
        (pixels(4, 128), "vector, divided by 255"),
        (pixels(2, high=1), "vector"),
    ],
    ids=str,
)
def test_how_a_box_is_read(space, words):
    assert str(Reading.of(seen(space))).endswith(f"as a {words}")
    model = keras.Model(*layers.observation_input(seen(space)))
    assert (convolutions(model) > 0 or len(model.output.shape) == 4) == ("image" in words)


def test_the_network_gets_each_part_whole_from_numpy_and_from_tensorflow():
    space = Dict(
        arm=Dict(angle=numbers(), joints=MultiDiscrete([2, 3], start=[1, -1])),
        eyes=Tuple([pixels(2, 8, 6, 3), MultiBinary(3)]),
        hand=Discrete(3, start=4),
        note=Text(5),
        seed=0,
    )
    given, observed = space.sample(), seen(space)
    observed = Spaces.from_state(Spaces(observed, Discrete(2)).state()).observation
    packed = observed.carry(given)
    assert (packed.dtype, packed.size) == (np.uint8, 2 * 8 * 6 * 3 + 4 * (1 + 2 + 3 + 1))
    batch = keras.tree.map_structure(lambda part: np.array([part]), given)
    np.testing.assert_array_equal(encoders.pack_batch(batch, observed.reading), [packed])
    inputs = keras.Input(observed.shape, dtype="uint8")
    parts = keras.Model(inputs, encoders.read_parts(inputs, observed.reading))(packed[None])
    joints = given["arm"]["joints"] - [1, -1]
    expected = {
        "arm.angle": [given["arm"]["angle"]],
        "arm.joints": [*np.eye(2)[joints[0]], *np.eye(3)[joints[1]]],
        "eyes.0": np.concatenate(list(given["eyes"][0]), axis=-1) / 255,
        "eyes.1": given["eyes"][1],
        "hand": np.eye(3)[given["hand"] - 4],
    }
    assert parts.keys() == expected.keys()
    for name, part in parts.items():
        np.testing.assert_allclose(part[0], expected[name], atol=1e-6)


def test_keys_choose_parts_and_a_wrong_one_is_named():
    space = Dict(arm=Dict(angle=numbers(1), speed=numbers(2)), image=pixels(8, 8, 3))
    assert seen(space, keys=("arm",)).shape == (3,)
    assert str(seen(space, keys=("arm.speed",)).reading).endswith("left out: arm.angle, image")
    with pytest.raises(BadInput, match="Did you mean image"):
        seen(space, keys=("imgae",))


@pytest.mark.parametrize(
    ("name", "has_convolutions"),
    [
        ("WithText", False),
        *[
            pytest.param(name, True, marks=pytest.mark.extended)
            for name in ("ChannelFirst", "ImageAndVector")
        ],
    ],
)
def test_a_cue_game_is_learnt_and_exported(name, has_convolutions, tmp_path, notices):
    run = learn(odd(name), tmp_path / "run", "dqn.conv_filters = [8, 8, 8]", "dqn.fc_units = 32")
    assert tf2rl_ports.evaluate(run, 2).returns == [10, 10]
    (line,) = [each for each in notices.messages if each.startswith("Observations: ")]
    assert ("convolution" in line) == has_convolutions == bool(convolutions(tf2rl_ports.load(run).model))
    assert ("left out: note" in line) == (name == "WithText")
    env = getattr(odd_envs, name)()
    cues, shown = zip(
        *[(lambda observation: (env.cue, observation))(env.reset(seed=seed)[0]) for seed in range(6)],
        strict=True,
    )
    assert assert_export_acts_alike(run, tmp_path / "export", shown) == list(cues)


def test_the_replay_keeps_pixels_as_bytes():
    trainer = trainer_of("dqn/cartpole", env_name=odd("ImageAndVector"))
    observation = trainer.loop.player.observation
    assert (observation.dtype, observation.size) == (np.uint8, 40 * 40 * 3 + 2 * 4)


def test_text_is_refused_with_advice_that_works(tmp_path):
    def words():
        return wrappers.TransformObservation(odd_envs.Cue(), lambda cue: "ab"[int(cue[1])], Text(1))

    with pytest.raises(BadInput, match=r'-p "(dqn.wrappers = \[@flatten_observation\])"'):
        touch("dqn", words, tmp_path)
    for env in (words, odd("WithText")):
        trainer_env = make_env(env, wrappers=[flatten_observation], handling=Handling())
        Spaces.of(trainer_env).require("dqn", discrete=True)
        assert trainer_env.reset(seed=0)[0] in trainer_env.observation_space


def test_values_that_do_not_fit_the_space_are_refused(tmp_path):
    with pytest.raises(BadInput, match=r"float32 values from 0 to 0\.9, which do not fit"):
        learn(odd("FloatsInByteSpace"), tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_users_network_keeps_its_shape_and_gets_a_dict_of_several_parts():
    shapes = []

    def build(shape, size):
        shapes.append(shape)
        inputs = keras.tree.map_shape_structure(keras.Input, shape)
        flat = keras.layers.Concatenate()(
            [keras.layers.Flatten()(each) for each in keras.tree.flatten(inputs)]
        )
        return keras.Model(inputs, keras.layers.Dense(size)(flat))

    for space in (pixels(3, 8, 6), Dict(a=pixels(3, 8, 6), b=Discrete(4))):
        layers.users_network(build, seen(space, normalize_observations=True), 2, 2)
    assert shapes == [(3, 8, 6), {"a": (8, 6, 3), "b": (4,)}]


def test_a_users_network_must_give_whole_shapes():
    def atoms(shape, size):
        return keras.Sequential(
            [keras.Input(shape), keras.layers.Dense(size * 51), keras.layers.Reshape((size, 51))]
        )

    assert layers.users_network(atoms, numbers(3), 2, (2, 51)).output_shape == (None, 2, 51)
    with pytest.raises(BadInput, match=r"\[batch, 2\] and \[batch, 1\], not \[batch, 2, 51\]"):
        layers.users_network(atoms, numbers(3), 2, [2, 1])


def test_a_network_of_the_packages_layers_is_saved_loaded_and_cloned(tmp_path):
    space = seen(Dict(image=pixels(2, 6, 6), hand=Discrete(3), speed=numbers(2)), normalize_observations=True)
    observation, features = layers.observation_input(space)
    model = keras.Model(
        observation, layers.Dueling()(keras.layers.Dense(1)(features), keras.layers.Dense(2)(features))
    )
    batch = np.array([space.carry(space.reading.source.sample()) for _ in range(4)])
    model(batch, training=True)
    model.save(tmp_path / "x.keras")
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    for copy in (keras.models.load_model(tmp_path / "x.keras"), clone):
        np.testing.assert_array_equal(copy(batch), model(batch))


def test_an_agent_in_a_users_loop_takes_the_environments_own_structure():
    env = gym.make("Blackjack-v1")
    agent = tf2rl_ports.make_agent("dqn/cartpole", env, bindings="dqn.execution = 'eager'")
    hands = [env.reset(seed=seed)[0] for seed in range(4)]
    assert agent.act(hands[0]) in env.action_space
    start, losses = agent.state(), []
    for batch in (hands, tuple(map(np.array, zip(*hands, strict=True)))):
        agent.restore(start)
        losses.append(
            agent.update(tf2rl_ports.Transitions(batch, [0] * 4, [1.0] * 4, batch, [0.0] * 4))["loss"]
        )
    assert losses[0] == losses[1] > 0


@pytest.mark.extended
def test_a_run_from_before_the_rules_keeps_its_network_and_scaling(tmp_path, notices):
    """Written by release 0.1.0, which took 3x8x8 flags for a vector, and divided them by 255."""
    run = shutil.copytree(Path(__file__).parent / "first_rules", tmp_path / "run")
    shapes = [weight.shape for weight in saved(run)["weights"]]
    for steps in (50, 60):
        touch("dqn", "tests.envs.flags:Flags-v0", run, steps=steps)
    assert notices.text.count("3x8x8 uint8 as a vector, divided by 255") == 2
    assert [weight.shape for weight in saved(run)["weights"]] == shapes
    assert tf2rl_ports.evaluate(run, 1).lengths == [10]
