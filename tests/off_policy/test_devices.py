import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests.support import record, saved, trainer_of
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.errors import BadInput

ROWS = 7


def batch(seed, width, actions):
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(2, ROWS, width))
    return states[0], actions(rng), 5 * rng.normal(size=ROWS), states[1], rng.random(ROWS)


def weights_after_updates(target, devices, bindings):
    keras.utils.set_random_seed(0)
    trainer = trainer_of(target, bindings, devices, batch_size=ROWS, hidden_units=[8, 8])
    for seed in range(4):
        if target == "dqn":
            trainer.agent.learning_rate = 0.05
            trainer.agent.update(batch(seed, 4, lambda rng: rng.integers(2, size=ROWS)))
            trainer.agent.sync_target()
        else:
            trainer.agent.update(batch(seed, 3, lambda rng: rng.random((ROWS, 1))))
    variables = trainer.agent.holdings.variables()
    for copies in (getattr(each, "values", ()) for each in variables):
        assert all(np.array_equal(copy, copies[0]) for copy in copies)
    return np.concatenate([variable.numpy().ravel() for variable in variables])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "bindings"),
    [
        ("dqn", ["dqn.grad_clip_flg = 'norm'", "dqn.clip_norm = 0.3", "dqn.double_q = True"]),
        (
            "dqn",
            [
                "huber_loss.reduction = 'sum'",
                "dqn.grad_clip_flg = 'by_value'",
                "dqn.optimizer = @keras_optimizer",
            ],
        ),
        ("ddpg/pendulum", ["ddpg.L2_reg = 20", "ddpg.epsilon = 0.1", "ddpg.critic_learning_rate = 0.02"]),
    ],
)
def test_replicas_give_the_one_device_update(target, bindings):
    one, two, three = (weights_after_updates(target, devices, bindings) for devices in (1, 2, 3))
    np.testing.assert_allclose(two, one, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(three, one, rtol=1e-5, atol=1e-5)


@pytest.mark.extended
def test_a_checkpoint_moves_between_device_counts(tmp_path, notices):
    def train(out, steps, devices):
        return tf2rl_ports.train("dqn/origin", out=tmp_path / out, steps=steps, devices=devices)

    whole = train("whole", 130, "all")
    for steps, devices in ((110, 1), (120, 2), (130, 1)):
        assert len(record(train("moved", steps, devices))["devices"]) == devices
    assert "2 logical CPU devices" in notices.text
    for ours, theirs in zip(saved(tmp_path / "moved")["weights"], saved(whole)["weights"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_more_gpus_than_there_are_is_refused(monkeypatch):
    gpus = [tf.config.LogicalDevice(f"/device:GPU:{number}", "GPU") for number in range(2)]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: gpus)
    assert len(Devices("all")) == 2
    assert Devices(1, first_gpu=1).names == ["/device:GPU:1"]
    with pytest.raises(BadInput, match="2 GPUs"):
        Devices(3)
