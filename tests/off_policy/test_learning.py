import numpy as np
import pytest

import tf2rl_ports
from tests.support import rows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def train(preset, seeds, folder):
    return [tf2rl_ports.train(preset, seed=seed, log_dir=folder) for seed in range(seeds)]


def last_tenth(run):
    return np.mean(
        [float(row["return"]) for row in rows(run) if int(row["agent_steps"]) > 0.9 * run.agent_steps]
    )


def test_the_original_dqn_learns_as_its_original_did(tmp_path):
    assert 60 <= np.mean([last_tenth(run) for run in train("dqn/cartpole", 10, tmp_path)]) <= 140


def test_the_original_ddpg_learns_as_its_original_did(tmp_path):
    assert np.mean([last_tenth(run) for run in train("ddpg/pendulum", 3, tmp_path)]) >= -250


@pytest.mark.parametrize(
    ("preset", "seeds", "goal", "needed"),
    [("dqn/cartpole_corrected", 5, 475, 4), ("ddpg/pendulum_corrected", 3, -200, 3)],
)
def test_corrected_presets_solve_their_tasks(preset, seeds, goal, needed, tmp_path):
    scores = [tf2rl_ports.evaluate(run, episodes=20).mean_return for run in train(preset, seeds, tmp_path)]
    assert sum(score >= goal for score in scores) >= needed, scores
