import numpy as np
import pytest

import tf2rl_ports
from tests.support import rows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def last_sixths(preset, seeds, folder):
    runs = [tf2rl_ports.train(preset, seed=seed, log_dir=folder) for seed in range(seeds)]
    return [
        np.mean(
            [float(row["return"]) for row in rows(run) if int(row["agent_steps"]) > run.agent_steps * 5 / 6]
        )
        for run in runs
    ]


def test_the_original_ppo_learns_as_its_original_did(tmp_path):
    assert 58 <= np.mean(last_sixths("ppo/cartpole", 10, tmp_path)) <= 89


@pytest.mark.parametrize(
    ("preset", "goal"),
    [
        ("ppo/cartpole_corrected", 450),
        ("ppo/cartpole_tensor", 475),
        ("sac/pendulum_corrected", -200),
        ("td3/pendulum_corrected", -200),
    ],
)
def test_corrected_presets_solve_their_tasks(preset, goal, tmp_path):
    assert min(last_sixths(preset, 3, tmp_path)) >= goal
