"""Making environments, Atari stages, and saving and restoring their state. No TensorFlow."""

import gymnasium as gym

CATCH = "tf2rl_ports/Catch-v0"

gym.register(CATCH, "tf2rl_ports.envs.catch:catch")

_STEP_LIMITS = {"CartPole-v1": 500, "Pendulum-v1": 200, "Acrobot-v1": 500, "MountainCar-v0": 200}
for _id in (*_STEP_LIMITS, "Catch-v0"):
    _entry_point, _limit = "tf2rl_ports.tensor_envs.classic:make", _STEP_LIMITS.get(_id)
    gym.register(f"Tensor/{_id}", _entry_point, max_episode_steps=_limit, kwargs={"name": _id[:-3]})
