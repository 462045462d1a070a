"""Plays one episode with an exported policy, using only gymnasium and ONNX Runtime.

tf2rl-ports export pretrained:dqn/cartpole_corrected policy.onnx
python play_exported_onnx.py policy.onnx CartPole-v1
"""

import argparse

import gymnasium as gym
import numpy as np
import onnxruntime


def play(file: str, env_id: str, seed: int = 0) -> float:
    session, env = onnxruntime.InferenceSession(file), gym.make(env_id)
    # An LSTM has a second input, its state, which starts as zeros.
    memory = {
        each.name: np.zeros((1, each.shape[1]), np.float32)
        for each in session.get_inputs()
        if each.name == "state"
    }
    observation, _ = env.reset(seed=seed)
    score, over = 0.0, False
    while not over:
        # A Dict observation has an input for each part; `session.get_modelmeta().description` lists them.
        actions, *states = session.run(None, {"observations": np.float32([observation]), **memory})
        memory = dict(zip(memory, states, strict=True))
        observation, reward, terminated, truncated, _ = env.step(actions[0])
        score, over = score + float(reward), terminated or truncated
    return score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="what `tf2rl-ports export` wrote")
    parser.add_argument("env", help="a gymnasium id whose observations are vectors of floats")
    arguments = parser.parse_args()
    print("Score:", play(arguments.file, arguments.env))
