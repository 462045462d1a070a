"""Defaults are sound, and original presets keep their origin's values for ever."""

import json
from pathlib import Path

import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.support import settings_of
from tf2rl_ports.training.configure import read_target
from tf2rl_ports.training.presets import all_presets
from tf2rl_ports.training.registry import PORTS

# As release 0.2.0 resolved them: all of an origin's values, and where each preset differs. Never record it again.
ORIGINALS = json.loads(Path(__file__).with_name("original_values.json").read_text())
SOUND = [*PORTS, *(name for name, preset in all_presets().items() if preset.kind != "original")]


def faults_of(target, *bindings, images=True):
    return read_target(target, bindings=bindings).config({}).faults(images)


@pytest.mark.parametrize("preset", ORIGINALS)
def test_an_original_preset_keeps_every_value(preset):
    then = ORIGINALS[f"{preset.partition('/')[0]}/origin"] | ORIGINALS[preset]
    # That setting is an edition of the package's rules for spaces which no origin took.
    then = {name: value for name, value in then.items() if not name.endswith(".observation_rules")}
    now = read_target(preset).config({}).bindings()
    assert {name: now.get(name) for name in then} == then


def test_only_original_presets_have_faults():
    assert {target: faults for target in SOUND if (faults := faults_of(target))} == {}
    assert [preset for preset in ORIGINALS if not faults_of(preset)] == []


@pytest.mark.parametrize(
    ("target", "bindings", "faults"),
    [
        ("ddpg", ["ddpg.random_process = @gaussian"], []),
        ("ddpg", ["ddpg.mu = 0.3", "ou.dt = 0.01"], ["ou.dt = 0.01", "ddpg.mu = 0.3"]),
        ("paac", ["paac.value_loss = @pairwise"], ["paac.value_loss = @pairwise"]),
        ("paac", ["paac.reward_clip = 1"], ["paac.reward_clip = 1.0"]),
        ("paac", ["paac.reward_clip = 1", "paac.env = 'Pong'"], []),
        ("paac", ["paac.atari = @origin_atari"], []),
        ("dqn/cartpole", ["dqn.timeout_is_terminal = False", "dqn.target_init = 'copy'"], []),
    ],
)
def test_faults_are_judged_by_the_values_that_have_an_effect(target, bindings, faults):
    assert faults_of(target, *bindings, images=False) == faults


def test_a_run_names_its_faults_as_it_starts(tmp_path, notices):
    bindings = [*tiny("dqn"), "dqn.execution = 'plain'", "dqn.timeout_is_terminal = True"]
    tf2rl_ports.train("dqn", out=tmp_path, steps=1, bindings=bindings)
    assert "faults of the origin: dqn.timeout_is_terminal = True." in notices.text


def test_rewards_are_clipped_only_on_atari():
    for target in SOUND:
        port = target.partition("/")[0]
        if port in ("a3c", "paac", "apex"):
            small, atari = (settings_of(target, env=env) for env in ("CartPole-v1", "Pong"))
            clips = "clips_rewards" if port == "apex" else "reward_limit"
            assert not getattr(small, clips), target
            assert getattr(atari, clips) or "pendulum" in target, target
