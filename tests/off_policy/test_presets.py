import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.support import assert_same_run, record, rows
from tf2rl_ports.ports.presets import all_presets

PRESETS = [(name, None) for name, preset in all_presets().items() if preset.port in ("dqn", "ddpg")]


@pytest.mark.parametrize(("preset", "env"), [*PRESETS, ("ddpg/halfcheetah", "Ant-v2")])
def test_stopped_and_continued_equals_unbroken(preset, env, tmp_path):
    if "halfcheetah" in preset:
        pytest.importorskip("mujoco")
    port = preset.partition("/")[0]
    bindings = [*tiny(preset), f"{port}.max_episode_steps = 45", f"{port}.num_eval_episodes = 0"]
    for out, steps in (("unbroken", 130), ("parts", 67), ("parts", 130)):
        run = tf2rl_ports.train(preset, out=tmp_path / out, env=env, steps=steps, bindings=bindings)
    assert_same_run(run, tmp_path / "unbroken")
    assert run.env_frames == 130 * record(run)["environment"]["frames_per_step"]
    assert len(rows(run)) >= 2
    assert len(tf2rl_ports.evaluate(run, episodes=2).returns) == 2
