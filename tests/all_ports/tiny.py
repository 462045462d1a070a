"""Bindings that make any preset of a port small enough for a test."""

from pathlib import Path

import pytest

from tests.support import bindings_for

SYNCHRONOUS = ("dqn", "ddpg", "paac", "ppo", "sac", "td3", "mpi_pg")
ONE_THREAD = {"a3c": {"n_threads": 1}, "nav_a3c": {"threads": 1}, "nav_dqn": {"threads": 1}}
"""The values that make a run of an asynchronous port repeatable."""

# The quickest preset of each port.
PRESETS = {
    "dqn": "dqn/cartpole",
    "ddpg": "ddpg/pendulum",
    "a3c": "a3c/cartpole",
    "paac": "paac/cartpole",
    "ppo": "ppo/cartpole",
    "sac": "sac/pendulum",
    "td3": "td3/pendulum",
    "apex": "apex/cartpole",
    "mpi_pg": "mpi_pg/cartpole",
    "nav_a3c": "nav_a3c/rooms",
    "nav_dqn": "nav_dqn/rooms_corrected",
}

_OFF_POLICY = {
    "hot_start": 20,
    "memory_size": 100,
    "batch_size": 4,
    "hidden_units": [4, 4],
    "num_eval_episodes": 1,
}
_BURSTS = {**_OFF_POLICY, "start_steps": 10, "train_freq": 5}
_ACTOR_CRITIC = {
    "n_threads": 2,
    "t_max": 5,
    "hidden_units": [4],
    "conv_filters": [2, 2],
    "fc_units": 4,
    "eval_episodes": 1,
}
_NAVIGATION = {
    "scene_dir": str(Path(__file__).parent.parent / "navigation"),
    "tasks": {"small_room": [13, 46]},
    "threads": 2,
    "trunk_width": 1,
    "head_width": 4,
    "history_length": 1,
    "longest_episode": 20,
    "eval_episodes": 1,
}
_SETTINGS = {
    "dqn": {**_OFF_POLICY, "conv_filters": [2, 2], "fc_units": 4, "sync_freq": 30},
    "ddpg": _OFF_POLICY,
    "a3c": _ACTOR_CRITIC,
    "paac": {**_ACTOR_CRITIC, "env_processes": 0},
    "ppo": {
        "num_envs": 2,
        "rollout_steps": 5,
        "epochs": 2,
        "minibatches": 2,
        "hidden_units": [4],
        "eval_episodes": 1,
        "env_processes": 0,
    },
    "sac": _BURSTS,
    "td3": _BURSTS,
    "apex": {
        "num_actors": 1,
        "trajectory": 4,
        "batch_size": 4,
        "queue_size": 2,
        "warmup_batches": 2,
        "replay_capacity": 64,
        "conv_filters": [2, 2, 2],
        "hidden_units": [4],
        "head_units": [4],
        "num_eval_episodes": 1,
    },
    "mpi_pg": {"episodes_per_epoch": 2, "max_steps": 20, "hidden_units": 4, "chunk_size": 16},
    "nav_a3c": _NAVIGATION,
    "nav_dqn": _NAVIGATION,
}


def each_of(ports, extended=("apex", "ddpg", "td3", "nav_dqn")):
    """Runs a test for each `port`. `-m extended` takes Ape-X, whose actor is a process, and some near twins."""
    cases = [pytest.param(port, marks=pytest.mark.extended if port in extended else ()) for port in ports]
    return pytest.mark.parametrize("port", cases)


def tiny(preset, **values):
    """Without XLA, whose compilation would take most of a test's time. `values` add to these, or replace them."""
    port = preset.partition("/")[0]
    return bindings_for(port, **{**_SETTINGS[port], "eval_max_steps": 20, "execution": "plain", **values})
