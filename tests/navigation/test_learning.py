import numpy as np
import pytest

import tf2rl_ports
from tests.navigation.scenes import SMALL_ROOM
from tests.support import bindings_for, rows


@pytest.mark.extended
@pytest.mark.parametrize(
    ("port", "values"),
    [
        ("nav_a3c", {"max_steps": 2500, "rmsprop_initial_mean_square": 1e-3}),
        (
            "nav_dqn",
            {"max_steps": 2000, "exploration_steps": 300, "target_sync_period": 30, "batch_size": 16},
        ),
    ],
)
def test_it_learns(port, values, tmp_path):
    """With one thread, the seed decides the whole run."""
    room = {"scene_dir": str(tmp_path), "tasks": {"room_2x2_seed1": [3]}, "longest_episode": 20}
    small = {"threads": 1, "history_length": 1, "trunk_width": 32, "head_width": 32, "rollout_length": 4}
    bindings = bindings_for(port, **room, **small, **values, lr_low=2e-3, lr_high=2e-3, eval_episodes=0)
    tf2rl_ports.train(f"{port}/rooms_corrected", out=tmp_path / "run", seed=0, bindings=bindings)
    result = tf2rl_ports.evaluate(tmp_path / "run", 30)
    assert result.success_rate == 1
    assert result.mean_length < 1.5 * result.shortest_path < result.random_walk_length / 3


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_original_a3c_learns_the_small_room(tmp_path):
    bindings = bindings_for("nav_a3c", scene_dir=str(SMALL_ROOM.parent), tasks={"small_room": [13, 46]})
    tf2rl_ports.train("nav_a3c/rooms", out=tmp_path, steps=150_000, bindings=bindings)
    assert np.mean([int(row["length"]) for row in rows(tmp_path) if int(row["agent_steps"]) > 140_000]) <= 8


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("port", "success", "detour"), [("nav_a3c", 0.95, 2), ("nav_dqn", 0.8, np.inf)])
def test_the_corrected_presets_reach_each_of_their_goals(port, success, detour, tmp_path):
    bindings = bindings_for(port, scene_dir=str(tmp_path / "data"))
    tf2rl_ports.train(f"{port}/rooms_corrected", out=tmp_path / "run", bindings=bindings)
    tasks = tf2rl_ports.evaluate(tmp_path / "run", 100, bindings=[f"{port}.eval_max_steps = 100"]).tasks
    assert len(tasks) == 4
    for task in tasks.values():
        assert task.success_rate >= success
        assert task.mean_length <= detour * task.shortest_path
