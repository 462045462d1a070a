"""Every preset trains, evaluates and resumes, on its real environment with a tiny network.

Navigation's presets have their own test, since they bring their scenes.
"""

import pytest

import tf2rl_ports
from tests.all_ports.tiny import SYNCHRONOUS, tiny
from tests.support import assert_same_run, record, rows
from tf2rl_ports.training.presets import all_presets

# The other presets run the same code as quicker tests, and are marked slow.
MARKS = {
    "dqn/cartpole_episodic": (),
    "paac/pendulum": (),
    "a3c/pong": (),
    "dqn/pong": pytest.mark.extended,
    "mpi_pg/breakout": pytest.mark.extended,
}
PRESETS = [
    pytest.param(name, None, marks=MARKS.get(name, pytest.mark.slow))
    for name in all_presets()
    if not name.startswith("nav_")
]


@pytest.mark.extended
@pytest.mark.parametrize(("preset", "env"), [*PRESETS, ("ddpg/halfcheetah", "Ant-v2")])
def test_a_preset_trains_resumes_and_evaluates(preset, env, tmp_path):
    if "halfcheetah" in preset:
        pytest.importorskip("mujoco")
    port = preset.partition("/")[0]
    bindings = tiny(preset) + ([] if port == "mpi_pg" else [f"{port}.max_episode_steps = 15"])

    def train(out, steps):
        return tf2rl_ports.train(preset, out=tmp_path / out, env=env, steps=steps, bindings=bindings)

    first, run = train("parts", 47), train("parts", 130)
    if port in SYNCHRONOUS:
        assert_same_run(run, train("unbroken", 130))
    assert run.updates > first.updates
    assert run.env_frames == run.agent_steps * record(run)["environment"]["frames_per_step"]
    assert len(rows(run)) >= 2
    assert len(tf2rl_ports.evaluate(run, episodes=2).returns) == 2
