"""Making environments, Atari stages, and saving and restoring their state. No TensorFlow."""

import gymnasium as gym

CATCH = "tf2rl_ports/Catch-v0"

gym.register(CATCH, "tf2rl_ports.envs.catch:catch")
