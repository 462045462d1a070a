"""Small runs on the environments of tests.odd_envs."""

import numpy as np
import tensorflow as tf

import tf2rl_ports
from tests.all_ports.tiny import PRESETS, tiny
from tests.support import bindings_for

QUICK = bindings_for(
    "dqn",
    hot_start=100,
    memory_size=1000,
    batch_size=16,
    n_step=1,
    gamma=0.5,
    decay_steps=200,
    num_eval_episodes=2,
    eval_max_steps=100,
    eval_epsilon=0.0,
    execution="plain",
)


def odd(name):
    return f"tests.odd_envs:{name}-v0"


def learn(env, out, *bindings, steps=400, **options):
    """DQN, for long enough to learn a cue game."""
    bindings = [*QUICK, *bindings]
    return tf2rl_ports.train(
        "dqn/cartpole_corrected", env=env, out=out, steps=steps, bindings=bindings, **options
    )


def touch(port, env, out, *bindings, steps=40, **options):
    """A few updates of a tiny network."""
    bindings = [*tiny(port), f"{port}.execution = 'plain'", *bindings]
    return tf2rl_ports.train(PRESETS[port], env=env, out=out, steps=steps, bindings=bindings, **options)


def batch_of(observations):
    return tf.nest.map_structure(lambda *parts: np.array(parts), *observations)


def assert_export_acts_alike(run, folder, observations, atol=1e-5):
    policy, exported = tf2rl_ports.load(run), tf.saved_model.load(tf2rl_ports.export(run, folder))
    actions = [policy.act(each) for each in observations]
    assert all(action in policy.spaces.action for action in actions)
    np.testing.assert_allclose(exported.act(batch_of(observations)), actions, atol=atol)
    return actions
