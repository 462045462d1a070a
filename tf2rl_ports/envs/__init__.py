"""Making environments, Atari stages, and saving and restoring their state. No TensorFlow."""

import gymnasium as gym

CATCH = "tf2rl_ports/Catch-v0"

gym.register(CATCH, "tf2rl_ports.envs.catch:catch")
for _id, _limit in {
    "CartPole-v1": 500,
    "Pendulum-v1": 200,
    "Acrobot-v1": 500,
    "MountainCar-v0": 200,
    "Catch-v0": None,
}.items():
    gym.register(
        f"Tensor/{_id}",
        "tf2rl_ports.tensor_envs.classic:make",
        max_episode_steps=_limit,
        kwargs={"name": _id[:-3]},
    )
