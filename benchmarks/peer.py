"""Trains one case with a peer, in its own environment, and keeps a `run.json` as our runs do.

Usage: peer.py sb3|sbx|rejax CASE FOLDER THREADS [processes]
"""

import importlib
import itertools
import json
import sys
import time
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack, VecNormalize

gym.register_envs(ale_py)


def atari(game: str, count: int, processes: bool) -> VecEnv:
    options = {"frameskip": 1, "repeat_action_probability": 0.0}
    vector = SubprocVecEnv if processes else DummyVecEnv
    return VecFrameStack(
        make_atari_env(f"ale_py:ALE/{game}-v5", count, env_kwargs=options, vec_env_cls=vector), 4
    )


def build(library: str, case: str, processes: bool) -> BaseAlgorithm:
    peer = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[library])
    dqn = {"batch_size": 32, "buffer_size": 10_000, "learning_starts": 100, "target_update_interval": 1000}
    if case == "dqn-cartpole":
        greedy = {"exploration_initial_eps": 0.02, "exploration_final_eps": 0.02}
        # SBX's network has two hidden layers, whatever it is asked for.
        shape = {"net_arch": [16] * 3}
        return peer.DQN("MlpPolicy", "CartPole-v0", train_freq=1, policy_kwargs=shape, **dqn, **greedy)
    if game := {"dqn-nature": "Pong", "dqn-seaquest": "Seaquest"}.get(case):
        greedy = {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
        return peer.DQN("CnnPolicy", atari(game, 1, processes=False), train_freq=4, **dqn, **greedy)
    if case == "ddpg-pendulum":
        noise = OrnsteinUhlenbeckActionNoise(np.full(1, 0.3), np.full(1, 0.2))
        options = {"batch_size": 200, "buffer_size": 30_000, "learning_starts": 100, "action_noise": noise}
        return peer.DDPG("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [400, 300]}, **options)
    if case == "ppo-halfcheetah":
        return peer.PPO(
            "MlpPolicy",
            VecNormalize(make_vec_env("HalfCheetah-v4")),
            clip_range_vf=None if library == "sbx" else 0.2,
        )
    if case == "ppo-cartpole":
        return peer.PPO(
            "MlpPolicy", make_vec_env("CartPole-v1", 16), 1e-3, n_steps=128, batch_size=512, n_epochs=4
        )
    bursts = {
        "batch_size": 100,
        "train_freq": 50,
        "gradient_steps": 50,
        "policy_kwargs": {"net_arch": [256, 256]},
    }
    if case == "sac-halfcheetah":
        return peer.SAC("MlpPolicy", "HalfCheetah-v4", ent_coef=0.2, **bursts)
    if case == "td3-halfcheetah":
        noise = NormalActionNoise(np.zeros(6), np.full(6, 0.1))
        return peer.TD3("MlpPolicy", "HalfCheetah-v4", action_noise=noise, **bursts)
    return peer.A2C("CnnPolicy", atari("Pong", 16, processes), n_steps=5)


def write_record(folder: str, agent_steps: int) -> None:
    staged = Path(folder, "run.new")
    staged.write_text(json.dumps({"agent_steps": agent_steps, "train_seconds": time.monotonic()}))
    staged.replace(Path(folder, "run.json"))


def train_rejax(folder: str) -> None:
    """Its whole training is one compiled call, which is repeated here. It neither logs nor evaluates."""
    import jax
    import rejax

    steps = 64 * 16 * 128
    algorithm = rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
        num_envs=16,
        num_steps=128,
        num_epochs=4,
        num_minibatches=4,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *arguments: ())
    train = jax.jit(algorithm.train)
    for call in itertools.count(1):
        jax.block_until_ready(train(jax.random.PRNGKey(call)))
        write_record(folder, call * steps)


def main(library: str, case: str, folder: str, threads: str, processes: str = "") -> None:
    if library == "rejax":
        train_rejax(folder)
    torch.set_num_threads(int(threads))
    model, last_write = build(library, case, bool(processes)), 0.0
    cycle = model.n_envs * getattr(model, "n_steps", 1) * getattr(model, "gradient_steps", 1)

    def keep_record(*scopes: object) -> bool:
        nonlocal last_write
        # It is read at one point of its cycle, so that a window holds whole rollouts and their updates.
        if model.num_timesteps % cycle == 0 and time.monotonic() - last_write >= 1:
            last_write = time.monotonic()
            write_record(folder, model.num_timesteps)
        return True

    model.learn(10**9, callback=keep_record)


if __name__ == "__main__":
    main(*sys.argv[1:])
