"""Gymnasium's classic control tasks and our Catch, in float32. Each takes its spaces and pictures from its twin."""

import functools
import math
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tf2rl_ports.envs import catch
from tf2rl_ports.tensor_envs.base import OneTensorEnv, TensorEnv

Step = tuple[Any, Any, Any]


class ClassicControl(TensorEnv):
    """The state is [count, N], with the numbers of the twin's `state`."""

    twin_id: str
    first_range: tuple[Any, Any]

    def __init__(self) -> None:
        self.twin: Any = gym.make(self.twin_id, render_mode="rgb_array").unwrapped
        self.observation_space, self.action_space = self.twin.observation_space, self.twin.action_space
        self.max_episode_steps = gym.spec(self.twin_id).max_episode_steps

    def reset(self, count: int, seed: tf.Tensor) -> tf.Tensor:
        low, high = (np.array(each, np.float32) for each in self.first_range)
        return low + (high - low) * tf.random.stateless_uniform((count, len(low)), seed)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def render(self, state: np.ndarray) -> Any:
        self.twin.state, self.twin.last_u = state.astype(np.float64), None
        return self.twin.render()


class CartPole(ClassicControl):
    twin_id, first_range = "CartPole-v1", ([-0.05] * 4, [0.05] * 4)

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Step:
        twin, (_, speed, angle, spin) = self.twin, tf.unstack(state, axis=1)
        force, cos, sin = tf.where(action == 1, twin.force_mag, -twin.force_mag), tf.cos(angle), tf.sin(angle)
        push = (force + twin.polemass_length * spin * spin * sin) / twin.total_mass
        inertia = twin.length * (4 / 3 - twin.masspole * cos * cos / twin.total_mass)
        turning = (twin.gravity * sin - cos * push) / inertia
        acceleration = push - twin.polemass_length * turning * cos / twin.total_mass
        state += twin.tau * tf.stack([speed, acceleration, spin, turning], axis=1)
        fell = (tf.abs(state[:, 0]) > twin.x_threshold) | (tf.abs(state[:, 2]) > twin.theta_threshold_radians)
        return state, tf.ones_like(angle), fell


class Pendulum(ClassicControl):
    twin_id, first_range = "Pendulum-v1", ([-math.pi, -1], [math.pi, 1])

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.cos(state[:, 0]), tf.sin(state[:, 0]), state[:, 1]], axis=1)

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Step:
        twin, (angle, spin) = self.twin, tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -twin.max_torque, twin.max_torque)
        cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin += twin.dt * (1.5 * twin.g / twin.l * tf.sin(angle) + 3 / (twin.m * twin.l**2) * torque)
        spin = tf.clip_by_value(spin, -twin.max_speed, twin.max_speed)
        return tf.stack([angle + twin.dt * spin, spin], axis=1), -cost, tf.zeros_like(cost, tf.bool)


class MountainCar(ClassicControl):
    twin_id, first_range = "MountainCar-v0", ([-0.6, 0], [-0.4, 0])

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Step:
        twin, (position, speed) = self.twin, tf.unstack(state, axis=1)
        speed += twin.force * tf.cast(action - 1, tf.float32) - twin.gravity * tf.cos(3 * position)
        speed = tf.clip_by_value(speed, -twin.max_speed, twin.max_speed)
        position = tf.clip_by_value(position + speed, twin.min_position, twin.max_position)
        speed = tf.where((position <= twin.min_position) & (speed < 0), 0.0, speed)
        arrived = (position >= twin.goal_position) & (speed >= twin.goal_velocity)
        return tf.stack([position, speed], axis=1), -tf.ones_like(speed), arrived


class Acrobot(ClassicControl):
    """Two links of unit mass, length and inertia, by the equations of Sutton and Barto's book."""

    twin_id, first_range = "Acrobot-v1", ([-0.1] * 4, [0.1] * 4)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        upper, lower, *spins = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(upper), tf.sin(upper), tf.cos(lower), tf.sin(lower), *spins], axis=1)

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Step:
        twin, torque, slopes = self.twin, tf.cast(action - 1, tf.float32), [tf.zeros_like(state)]
        for share in (0.0, 0.5, 0.5, 1.0):  # Runge and Kutta's rule of the fourth order.
            slopes.append(self._slope(state + share * twin.dt * slopes[-1], torque))
        state += twin.dt / 6 * (slopes[1] + 2 * slopes[2] + 2 * slopes[3] + slopes[4])
        limits = np.array([twin.MAX_VEL_1, twin.MAX_VEL_2], np.float32)
        state = tf.concat([_wrapped(state[:, :2]), tf.clip_by_value(state[:, 2:], -limits, limits)], axis=1)
        is_high = -tf.cos(state[:, 0]) - tf.cos(state[:, 0] + state[:, 1]) > 1
        return state, tf.where(is_high, 0.0, -1.0), is_high

    def _slope(self, state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        upper, lower, upper_spin, lower_spin = tf.unstack(state, axis=1)
        inertia, coupling, bend = 3.5 + tf.cos(lower), 1.25 + 0.5 * tf.cos(lower), 0.5 * tf.sin(lower)
        lower_pull = 4.9 * tf.sin(upper + lower)
        upper_pull = 14.7 * tf.sin(upper) + lower_pull - bend * lower_spin * (lower_spin + 2 * upper_spin)
        lower_turning = torque + coupling / inertia * upper_pull - bend * upper_spin**2 - lower_pull
        lower_turning /= 1.25 - coupling**2 / inertia
        upper_turning = -(coupling * lower_turning + upper_pull) / inertia
        return tf.stack([upper_spin, lower_spin, upper_turning, lower_turning], axis=1)


class Catch(TensorEnv):
    """It shows the board's 21 x 21 cells as they are, now and one step earlier.

    The state is the paddle's column, and the ball's speed, column and row, of both those steps: [count, 4, 2].
    """

    observation_space = gym.spaces.Box(0, 255, (catch.SIDE, catch.SIDE, 2), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, count: int, seed: tf.Tensor) -> tf.Tensor:
        low = np.array([catch.REACH, -2, 0, catch.START_ROW], np.int32)
        choices = np.array([catch.SIDE - 2 * catch.REACH, 5, catch.SIDE, 1], np.float32)
        first = low + tf.cast(choices * tf.random.stateless_uniform((count, 4), seed), tf.int32)
        return self.step(tf.stack([first, first], axis=2), tf.fill([count], catch.STAY), seed)[0]

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        paddle, _, column, row = (each[:, None, None] for each in tf.unstack(state, axis=1))
        rows, columns = (each[..., None].astype(np.int32) for each in np.indices((catch.SIDE, catch.SIDE)))
        ball = (row == rows) & (column == columns) & (row < catch.PADDLE_ROW)
        bat = (tf.abs(paddle - columns) <= catch.REACH) & (rows == catch.PADDLE_ROW)
        return tf.cast(tf.where(ball | bat, 255, 0), tf.uint8)

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Step:
        (paddle, speed, column, row), edge = tf.unstack(state[..., 1], axis=1), catch.SIDE - 1
        goes_left = (action == catch.LEFT) & (paddle >= 2 * catch.REACH)
        goes_right = (action == catch.RIGHT) & (paddle <= edge - 2 * catch.REACH)
        paddle += catch.REACH * (tf.cast(goes_right, tf.int32) - tf.cast(goes_left, tf.int32))
        bounced = edge - tf.abs(edge - tf.abs(column + speed))
        now = tf.stack([paddle, tf.where(bounced == column + speed, speed, -speed), bounced, row + 1], axis=1)
        landed = row + 1 >= catch.PADDLE_ROW
        caught = landed & (tf.abs(bounced - paddle) <= catch.REACH)
        return tf.stack([state[..., 1], now], axis=2), caught, landed

    def render(self, state: np.ndarray) -> Any:
        return catch.picture(self.observe(tf.constant(state[None]))[0, ..., 1].numpy())


def make(name: str, render_mode: str | None = None) -> gym.Env:
    """For gymnasium's registry, which adds the time limit."""
    return OneTensorEnv(_shared(name), render_mode)


@functools.cache
def _shared(name: str) -> TensorEnv:
    """One instance, so that it compiles once."""
    return {each.__name__: each for each in (CartPole, Pendulum, MountainCar, Acrobot, Catch)}[name]()


def _wrapped(angle: tf.Tensor) -> tf.Tensor:
    return (angle + math.pi) % (2 * math.pi) - math.pi
