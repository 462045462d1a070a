"""Keras's models and optimizers do here what they do in `fit`."""

import gin
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

import tf2rl_ports
from tests.envs.models import PARTS, Gate, Subclassed, adapted, generated
from tf2rl_ports import BadInput, Transitions
from tf2rl_ports.agents import DQN, Adam, Agent, copy_of
from tf2rl_ports.compute.devices import Devices

X = np.random.default_rng(0).normal(size=(6, 4)).astype("f4")
BATCH = Transitions(X, np.arange(6) % 2, np.arange(6, dtype="f4"), X[::-1], np.full(6, 0.9))
CARTPOLE = "dqn/cartpole_corrected"


def dense(*hidden, **options):
    return keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(2, **options)])


CLONEABLE = [name for name in PARTS if not name.startswith("own_")]


@pytest.mark.parametrize(
    "build",
    [
        lambda: generated((4,), 2, parts=CLONEABLE),
        lambda: generated((4,), 2, "sequential", parts=PARTS),
        lambda: Subclassed(" ".join(PARTS), 2),
    ],
    ids=["functional", "sequential", "subclassed"],
)
def test_a_target_equals_its_network_and_stays_behind(build):
    model = build()
    before = model(X)
    agent = DQN(model, Adam(model.trainable_variables), learning_rate=0.01, execution="eager")
    assert np.isfinite(agent.update(BATCH)["loss"]) and not np.allclose(model(X), before)
    np.testing.assert_array_equal(agent.target(X), before)
    agent.sync_target()
    np.testing.assert_array_equal(agent.target(X), model(X))


def test_a_soft_sync_blends_weights_and_copies_adapted_statistics():
    model, target = dense(adapted(), kernel_initializer="ones"), dense(adapted(), kernel_initializer="ones")
    agent = DQN(model, optimizers.SGD(), target=target, tau=0.25, execution="plain")
    model.layers[-1].bias.assign([4.0, 8.0])
    agent.sync_target()
    np.testing.assert_allclose(model(X) - agent.target(X), [[3, 6]] * 6, atol=1e-5)


def test_a_restore_reaches_what_was_compiled_before_it():
    one, other = (DQN(dense(adapted()), optimizers.SGD(), execution="plain") for _ in range(2))
    assert not np.allclose(other.outputs(X[0]), one.outputs(X[0]))
    other.restore(one.state())
    np.testing.assert_array_equal(other.outputs(X[0]), one.outputs(X[0]))
    np.testing.assert_array_equal(other.target(X), one.target(X))


def test_a_target_shares_no_trainable_weight():
    shared = layers.Dense(3)
    agent = DQN(dense(shared), optimizers.SGD(0.1), target=dense(shared), execution="eager")
    before = agent.target(X)
    agent.update(BATCH)
    np.testing.assert_array_equal(agent.target(X), before)


def test_a_copy_with_fresh_weights_differs():
    model = dense()
    assert not np.allclose(copy_of(model, same_weights=False)(X), model(X))
    with pytest.raises(BadInput, match="build it a second time"):
        copy_of(dense(Gate(3)), same_weights=False)


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: keras.Sequential([layers.Dense(2)]), "Begin it with keras.Input"),
        (lambda: dense(dtype="float16"), "dtype='float32'"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_with_the_way_out(build, advice):
    with pytest.raises(BadInput, match=advice):
        DQN(build(), optimizers.SGD())


class Regression(Agent):
    def loss(self, batch):
        errors = self.model(batch.observation, training=True) - batch.reward[:, None]
        return tf.reduce_mean(tf.square(errors), axis=1), {}


OPTIMIZERS = {
    "scaled": lambda: optimizers.SGD(0.1, loss_scale_factor=1000.0, clipvalue=0.5),
    "dynamic": lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.1), dynamic_growth_steps=2),
    "averaged": lambda: optimizers.Adam(0.1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=2),
    "clipped": lambda: optimizers.SGD(0.1, weight_decay=0.1, global_clipnorm=0.5),
    "accumulated": lambda: optimizers.SGD(0.1, gradient_accumulation_steps=2, clipnorm=0.5),
}


@pytest.mark.parametrize(
    ("devices", "execution"),
    [(1, "eager"), *(pytest.param(count, "fast", marks=pytest.mark.extended) for count in (1, 2))],
)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_steps_as_in_fit(name, devices, execution):
    fitted, where = dense(kernel_constraint="max_norm"), Devices(devices)
    if (name, devices) == ("accumulated", 2):
        with where.scope(), pytest.raises(BadInput, match="cannot accumulate gradients on several devices"):
            Regression(dense(), OPTIMIZERS[name](), devices=where)
        return
    with where.scope():
        agent = Regression(copy_of(fitted), OPTIMIZERS[name](), devices=where, execution=execution)
    fitted.compile(OPTIMIZERS[name](), "mse", run_eagerly=True)
    for _ in range(4):
        agent.update(BATCH)
        fitted.train_on_batch(X, np.tile(BATCH.reward[:, None], 2))
    np.testing.assert_allclose(agent.model(X), fitted(X), atol=1e-5)


def test_a_loss_scale_keeps_small_gradients_in_float16():
    class Faint(Agent):
        def loss(self, batch):
            return 1e-9 * self.model(batch.observation)[:, 0], {}

    model = dense(layers.Dense(2, dtype="mixed_float16"), kernel_initializer="ones")
    Faint(model, optimizers.SGD(1e9, loss_scale_factor=2.0**30), execution="eager").update(BATCH)
    np.testing.assert_allclose(model.layers[0].bias, [-1, -1], atol=0.01)


def test_an_average_that_would_never_be_used_is_refused():
    bindings = ["dqn.optimizer = @keras_optimizer", "keras_optimizer.options = {'use_ema': True}"]
    with pytest.raises(BadInput, match="ema_overwrite_frequency"):
        tf2rl_ports.make_agent(CARTPOLE, bindings=bindings)


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.extended)])
def test_activity_counts_as_its_mean_over_the_batch(devices):
    where = Devices(devices)
    with where.scope():
        model = dense(activity_regularizer=keras.regularizers.L2(0.5))
        agent = Regression(model, optimizers.SGD(), devices=where, execution="plain")
    outputs = model(X).numpy()
    wanted = np.square(outputs - BATCH.reward[:, None]).mean() + 0.5 * np.square(outputs).sum(axis=1).mean()
    assert agent.update(BATCH)["loss"] == pytest.approx(wanted)


@gin.configurable
def in_half_precision(shape, size, atoms=()):
    head = layers.Dense(size * int(np.prod(atoms)), dtype="mixed_float16")
    return keras.Sequential([keras.Input(shape), head, layers.Reshape((size, *atoms), dtype="float16")])


def test_a_dueling_preset_takes_a_users_network_of_any_precision():
    bindings = ["dqn.network = @in_half_precision", "dqn.execution = 'eager'"]
    agent = tf2rl_ports.make_agent(CARTPOLE, bindings=bindings)
    before = agent.model(X)
    agent.update(BATCH)
    assert not np.allclose(agent.model(X), before)
    with pytest.raises(BadInput, match=r"shape \[batch, 2\], not \[batch, 2, 51\]"):
        tf2rl_ports.make_agent(CARTPOLE, bindings=[*bindings, "in_half_precision.atoms = [51]"])


@pytest.mark.parametrize(
    ("preset", "bindings"),
    [
        (CARTPOLE, ["dqn.normalize_observations = True"]),
        (CARTPOLE, ["dqn.env_name = 'Blackjack-v1'"]),
        ("paac/cartpole", ["paac.env = 'Pendulum-v1'", "paac.lstm_units = 3"]),
    ],
)
def test_a_stock_model_is_saved_and_loaded_by_keras(preset, bindings, tmp_path):
    model = tf2rl_ports.make_agent(preset, bindings=bindings).model
    model.save(tmp_path / "model.keras")
    inputs = keras.tree.map_structure(lambda each: np.full((2, *each.shape[1:]), 0.5, "f4"), model.input)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(*(np.hstack(keras.tree.flatten(each(inputs))) for each in (loaded, model)))
