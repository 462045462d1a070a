import contextlib
import functools

import numpy as np
import psutil
import pytest

from tests.actor_critic.support import train
from tests.actor_critic.workers import Dies, PaysWithoutTensorFlow
from tests.environments import Counter, Faulty, registered
from tests.support import assert_same_state, rows
from tf2rl_ports import RunFailure
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.envs.player import Players
from tf2rl_ports.parallel.env_workers import PlayersInProcesses


def workers_alive():
    return [child for child in psutil.Process().children() if "env_workers" in " ".join(child.cmdline())]


def test_no_transition_spans_two_episodes():
    players = Players(lambda: Counter(lengths=(3, 5)), [0])
    steps = [players.step([0]) for _ in range(9)]
    assert [step.observations[0, 0] for step in steps] == [1, 2, 0, 1, 2, 3, 4, 0, 1]
    assert [number for number, step in enumerate(steps) if step.ended[0]] == [2, 7]
    assert [step.games for step in steps if step.games] == [{0: (3.0, 3)}, {0: (5.0, 5)}]


def test_processes_play_and_restore_as_one_process_does():
    make, seeds = functools.partial(make_env, "CartPole-v1", max_episode_steps=12), [1, 2, 3]
    actions = np.random.default_rng(0).integers(2, size=(40, 3))
    here = Players(make, seeds)
    for each in actions[:15]:
        here.step(each)
    with contextlib.closing(PlayersInProcesses(make, seeds, 2, stall_seconds=60)) as there:
        there.restore(here.state())
        np.testing.assert_array_equal(there.observations(), here.observations())
        played = [here.step(each) for each in actions[15:]]
        assert_same_state([there.step(each) for each in actions[15:]], played)
        assert_same_state(there.state(), here.state())
    assert any(2 in steps.cut_short for steps in played)
    assert not workers_alive()


@pytest.mark.parametrize(
    ("make", "seconds", "message"),
    [
        (functools.partial(Faulty, "raise", 1), 60, "ZeroDivisionError: the simulator broke"),
        (functools.partial(Faulty, "hang", 1), 0.5, "environments 0 to 1 hangs"),
        (Dies, 60, "environments 0 to 1 was killed by SIGKILL"),
    ],
    ids=["raises", "hangs", "dies"],
)
def test_a_workers_fault_is_named_and_no_process_remains(make, seconds, message):
    players = PlayersInProcesses(make, [0, 1], 1, seconds)
    with contextlib.closing(players), pytest.raises(RunFailure, match=message):
        players.step(np.zeros(2))
    assert not workers_alive()


def test_workers_get_the_configuration_and_no_tensorflow(tmp_path):
    bindings = ["wage.amount = 7", "paac.wrappers = [@time_limit]", "time_limit.steps = 3"]
    env = registered(PaysWithoutTensorFlow)
    run = train("paac", tmp_path, env=env, env_processes=2, steps=8, bindings=bindings)
    assert [(row["worker"], row["return"]) for row in rows(run)] == [("0", "21.0"), ("1", "21.0")]
    assert not workers_alive()
