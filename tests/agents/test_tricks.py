"""A speed trick gives what the plain layers give, and keeps away from networks that it does not know."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import settings_of
from tf2rl_ports import make_agent
from tf2rl_ports.agents import Rollout
from tf2rl_ports.compute import distinct_patches
from tf2rl_ports.compute.distinct_patches import PatchPass, leading_convolutions
from tf2rl_ports.compute.numpy_network import NumpyNetwork
from tf2rl_ports.envs.stages import deepmind_atari, playfield_atari
from tf2rl_ports.training.presets import all_presets
from tf2rl_ports.training.registry import get_port

layers = keras.layers
ON_SCREENS = [
    name
    for name, preset in all_presets().items()
    if preset.port in ("dqn", "apex") and preset.environment in ("Pong", "Breakout")
]


@functools.cache
def screens(pipeline=deepmind_atari):
    found = []
    for game in ("Pong", "Breakout", "Seaquest"):
        env = pipeline(game)
        env.reset(seed=0)
        found += [env.step(step % env.action_space.n)[0] for step in range(60)][-9::4]
    return np.array(found)


@pytest.mark.extended
@pytest.mark.parametrize("preset", ON_SCREENS)
def test_distinct_patches_give_the_plain_values_and_gradients_on_real_screens(preset, monkeypatch):
    monkeypatch.setattr(distinct_patches, "MOST_DISTINCT", np.inf)
    port, settings = get_port(preset.partition("/")[0]), settings_of(preset)
    network, found = port.policy(settings, port.plan(settings).spaces).model, {}
    for weight in network.weights:
        weight.assign_add(np.random.default_rng(0).normal(0, 0.01, weight.shape).astype(np.float32))
    shown = screens(playfield_atari) if settings.atari.function is playfield_atari else screens()
    inputs = [tf.constant(shown), tf.range(len(screens())) % 4][: len(network.inputs)]
    results = []
    for forward in (network, PatchPass(network, found)):
        with tf.GradientTape() as tape:
            q = forward(inputs if len(inputs) > 1 else inputs[0])
            loss = tf.reduce_sum(tf.square(q - 1))
        results.append([q, *map(tf.convert_to_tensor, tape.gradient(loss, network.trainable_variables))])
    for plain, fast in zip(*results, strict=True):
        assert np.linalg.norm(fast - plain) <= 1e-4 * np.linalg.norm(plain)
    (patches,) = found.values()
    first = leading_convolutions(network)[0]
    assert len(patches.windows[0]) < 0.7 * len(screens()) * np.prod(first.output.shape[1:3])


@pytest.mark.extended
@pytest.mark.parametrize("preset", ["a3c/pong", "paac/pong_corrected"])
def test_actor_critics_learn_the_same_on_distinct_patches(preset, monkeypatch):
    monkeypatch.setattr(distinct_patches, "MOST_DISTINCT", np.inf)
    rows, results = np.arange(len(screens())), []
    for execution in ("plain", "fast"):
        agent = make_agent(preset, seed=0, bindings=f"{preset.partition('/')[0]}.execution = '{execution}'")
        agent.details = ("gradients",)
        agent.update(Rollout(screens(), rows % 6, np.sin(rows)))
        results.append(agent.latest["gradients"])
    assert len(leading_convolutions(agent.model)) == 2
    for plain, fast in zip(*results, strict=True):
        assert np.linalg.norm(fast - plain) <= 1e-4 * np.linalg.norm(plain)


def test_the_batch_decides_how_many_layers_take_the_pass(monkeypatch):
    pixels = keras.Input((84, 84, 4), dtype="uint8")
    first = layers.Conv2D(2, 8, 4, activation="relu")(layers.Rescaling(1 / 255)(pixels))
    network, depths, on_patches = (
        keras.Model(pixels, layers.Flatten()(layers.Conv2D(2, 4, 2)(first))),
        [],
        distinct_patches._on_patches,
    )
    monkeypatch.setattr(
        distinct_patches,
        "_on_patches",
        lambda found, scaling, used: depths.append(len(used)) or on_patches(found, scaling, used),
    )

    def results(forward, batch):
        with tf.GradientTape() as tape:
            maps = forward(batch)
        return [maps, *map(tf.convert_to_tensor, tape.gradient(maps, network.trainable_variables))]

    compiled = tf.function(lambda batch: results(PatchPass(network, {}), batch), autograph=False)
    rng = np.random.default_rng(0)
    noise = rng.integers(256, size=(8, 84, 84, 4), dtype=np.uint8)
    tiles = np.kron(rng.integers(2, size=(8, 21, 21, 1)), np.full((4, 4, 4), 255)).astype(np.uint8)
    for batch, expected in ((noise, []), (tiles, [1]), (screens()[[0] * 8], [2])):
        depths.clear()
        PatchPass(network, {})(tf.constant(batch))
        assert depths == expected
        for fast, plain in zip(compiled(batch), results(network, tf.constant(batch)), strict=True):
            assert np.linalg.norm(fast - plain) <= 1e-4 * np.linalg.norm(plain)


@pytest.mark.parametrize("shape", [(9, 9, 1), (10, 10, 1), (10, 12, 2), (11, 8, 3), (10, 10, 4)])
def test_the_patch_pass_takes_small_maps_and_lines_of_any_length(shape, monkeypatch):
    monkeypatch.setattr(distinct_patches, "MOST_DISTINCT", np.inf)
    pixels = keras.Input(shape, dtype="uint8")
    first = layers.Conv2D(2, 2, 2)(layers.Rescaling(1 / 255)(pixels))
    network = keras.Model(pixels, layers.Flatten()(layers.Conv2D(3, 2)(first)))
    batch = tf.constant(np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8))
    of_any_rows = tf.function(PatchPass(network, {}).__call__, autograph=False).get_concrete_function(
        tf.TensorSpec((None, *shape), tf.uint8)
    )
    np.testing.assert_allclose(of_any_rows(batch), network(batch), atol=1e-5)


def convolutional(scale=1 / 255, offset=0, between=None, skip=False, **options):
    pixels = keras.Input((16, 16, 1), dtype="uint8")
    first = layers.Conv2D(2, 4, 2, **options)(layers.Rescaling(scale, offset)(pixels))
    second = layers.Conv2D(2, 3, activation=options.get("activation"))(between(first) if between else first)
    features = [layers.Flatten()(each) for each in [second, first][: 1 + skip]]
    return keras.Model(pixels, layers.Concatenate()(features) if skip else features[0])


@pytest.mark.parametrize(
    ("options", "replaced"),
    [
        ({}, 2),
        ({"between": layers.BatchNormalization()}, 1),
        ({"skip": True}, 1),
        ({"padding": "same"}, 0),
        ({"use_bias": False}, 0),
        ({"scale": 1 / 128, "offset": -1}, 2),
        ({"scale": [1 / 128]}, 0),
        ({"activity_regularizer": "l2"}, 0),
    ],
)
def test_the_patch_pass_replaces_only_what_it_computes_alike(options, replaced, monkeypatch):
    monkeypatch.setattr(distinct_patches, "MOST_DISTINCT", np.inf)
    network = convolutional(**options)
    assert len(leading_convolutions(network)) == replaced
    if replaced:
        pixels = tf.constant(screens()[:, 30:46, 30:46, :1])
        np.testing.assert_allclose(PatchPass(network, {})(pixels), network(pixels), atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "known"),
    [
        (layers.Dense(3, "relu"), True),
        (layers.Dense(3, "tanh"), True),
        (layers.Dense(3, "elu"), False),
        (layers.Dense(3, use_bias=False), False),
        (layers.LayerNormalization(), False),
        (keras.Sequential([layers.Dense(3)]), False),
    ],
)
def test_numpy_acts_only_for_layers_that_it_knows(layer, known):
    inputs = keras.Input((4,))
    assert bool(NumpyNetwork.of(keras.Model(inputs, layers.Dense(2)(layer(inputs))))) == known


@pytest.mark.parametrize(
    ("options", "known"),
    [
        ({}, True),
        ({"activation": "elu"}, False),
        ({"padding": "same"}, False),
        ({"between": layers.MaxPooling2D(2, 1)}, False),
        ({"skip": True}, False),
    ],
)
def test_numpy_convolves_only_what_it_computes_alike(options, known):
    network = convolutional(**{"activation": "relu", **options})
    assert bool(NumpyNetwork.of(network)) == known
