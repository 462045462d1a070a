import gymnasium as gym
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.apex.stand_ins import RecordingConnection, config_of
from tests.environments import OldApi, registered
from tests.support import settings_of
from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.apex.actor import Actor
from tf2rl_ports.ports.apex.games import actors_env, survey
from tf2rl_ports.ports.apex.settings import fixed_epsilon
from tf2rl_ports.ports.apex.transitions import NStepWindows, Resample, Rows, Step, fold


def first_feature():
    """An agent that values both actions at the observation's first number."""
    model = keras.Sequential([keras.Input((None,)), keras.layers.Lambda(lambda batch: batch[:, :1] * [1, 1])])
    spaces = Spaces(None, gym.spaces.Discrete(2))
    return ApeX(model, keras.optimizers.SGD(), target=model, spaces=spaces, execution="plain")


def played(steps, index=0, agent_steps=0, **values):
    settings, learner = config_of(**values).settings, RecordingConnection(agent_steps=agent_steps)
    actor = Actor(settings, index, [actors_env(settings, index, 2)], first_feature(), learner)
    for _ in range(steps):
        actor.step()
    batches = (delivery.transitions for delivery in learner.deliveries)
    return Rows(*map(np.concatenate, zip(*batches, strict=True))), learner


@given(
    st.lists(
        st.tuples(st.floats(-3, 3), st.sampled_from(["on", "on", "on", "terminal", "cut"])), max_size=30
    ),
    st.integers(1, 6),
    st.floats(0, 1),
    st.booleans(),
)
def test_n_step_transitions_agree_with_a_plain_loop(script, n_step, gamma, clipping):
    script, adder, windows = [*script, (0.0, "cut")], NStepWindows(n_step), []
    for now, (reward, outcome) in enumerate(script):
        step = Step(np.array([now]), now - 1, now, reward, outcome == "terminal", np.array([now + 1]))
        windows += adder.add(step, episode_ends=outcome == "cut")
    expected = []
    for first in range(len(script)):
        total, discount = 0.0, 1.0
        for last in range(first, first + n_step):
            reward, outcome = script[last]
            total += discount * (max(-1, min(reward, 1)) if clipping else reward)
            discount *= 0 if outcome == "terminal" else gamma
            if outcome != "on":
                break
        expected.append([first, first - 1, first, total, discount, last + 1, last])
    np.testing.assert_allclose(np.column_stack(fold(windows, gamma, clipping)), expected, atol=1e-5)


def test_each_transition_is_sent_once_and_stays_in_its_episode():
    sent, learner = played(16, env=registered(lengths=(3, 5)), n_step=3)
    lengths = [3, 5, 3, 5]
    assert sent.state.tolist() == [[step, game] for game in range(4) for step in range(lengths[game])]
    assert sent.next_state.tolist() == [
        [min(step + 3, lengths[int(game)]), game] for step, game in sent.state
    ]
    assert sum(delivery.steps for delivery in learner.deliveries) == 16
    assert [report.episode_step for delivery in learner.deliveries for report in delivery.reports] == lengths


@pytest.mark.parametrize(("limit", "discount"), [(None, 0.0), (4, 0.5)])
def test_a_time_limit_bootstraps_from_the_real_last_observation(limit, discount):
    env = registered(lengths=[9 if limit else 4], max_episode_steps=limit)
    sent, learner = played(4, env=env, n_step=1, discount_factor=0.5)
    assert sent.discount.tolist() == [0.5, 0.5, 0.5, discount]
    assert sent.next_state[-1].tolist() == [4, 0]
    # |1 + discount * (step + 1) - step|
    assert learner.deliveries[0].errors.tolist() == [1.5, 1.0, 0.5, abs(4 * discount - 2)]


def test_actors_and_their_later_starts_play_different_games():
    starts = [{}, {}, {"index": 1}, {"agent_steps": 50}, {"seed": 1}]
    firsts = [played(8, n_step=1, **start)[0].state[0].tobytes() for start in starts]
    assert firsts[0] == firsts[1] and len(set(firsts)) == 4


def test_resampling_draws_without_repeats_from_a_ring():
    sender = Resample(3, np.random.default_rng(0), ring_size=10)
    sent = [sender.add([number]) for number in range(40)]
    assert not any(sent[:9])
    for newest, (batch,) in enumerate(sent[9:], start=9):
        assert len(set(batch)) == 3 and set(batch) <= set(range(newest - 9, newest + 1))


def test_the_papers_epsilons():
    assert [fixed_epsilon(index, 8, games=5) for index in range(8)] == [0.4**power for power in range(1, 9)]
    assert fixed_epsilon(0, 1, games=5) == 0.4


def test_actors_play_different_games_with_one_set_of_actions():
    spaces = [gym.spaces.Discrete(2, start=7), gym.spaces.Discrete(5)]
    settings = config_of(env=[registered(action_space=space) for space in spaces]).settings
    assert survey(settings)[0].action == gym.spaces.Discrete(5)
    for index, received in enumerate([[7, 8, 7, 8, 7], [0, 1, 2, 3, 4], [7, 8, 7, 8, 7]]):
        env = actors_env(settings, index, 5)
        env.reset(seed=0)
        for action in range(5):
            env.step(action)
        assert env.unwrapped.actions == received


@pytest.mark.parametrize(("game", "frames"), [("Breakout", 4), ("SpaceInvadersDeterministic-v4", 3)])
def test_the_emulator_is_set_as_in_the_retired_ids(game, frames):
    settings = settings_of("apex/breakout", env=game)
    options = settings.atari(settings.env[0]).unwrapped.protocol()["emulator"]
    assert (options["frameskip"], options["max_num_frames_per_episode"]) == (frames, 100_000 * frames)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"env": "Pendulum-v1"}, "needs Discrete actions"),
        ({"env": registered(OldApi)}, "old gym API"),
        ({"env": ["CartPole-v1", "MountainCar-v0"]}, "cannot play both"),
        ({"env": []}, "at least 1 item"),
        ({"available_action": 3}, "CartPole-v1 has 2 actions"),
        ({"sender": "resample", "trajectory": 4000}, "Raise resample.ring_size"),
        ({"num_actors": 5000}, "1024"),
        ({"end_learning_rate": 0, "learning_frame": 100, "steps": 1000}, "reaches zero"),
    ],
)
def test_what_cannot_work_is_refused(values, cause):
    with pytest.raises(BadInput, match=cause):
        survey(config_of(**values).settings)


def test_each_environment_of_an_actor_plays_as_an_actor_of_its_own_would():
    def states_sent(index, actors, environments):
        settings, learner = (
            config_of(envs_per_actor=environments).settings,
            RecordingConnection(num_actors=actors),
        )
        envs = [actors_env(settings, index, 2) for _ in range(environments)]
        actor = Actor(settings, index, envs, first_feature(), learner)
        for _ in range(60):
            actor.step()
        return {delivery.transitions.state.tobytes() for delivery in learner.deliveries}

    assert states_sent(1, 2, environments=2) == states_sent(2, 4, 1) | states_sent(3, 4, 1)
