import gymnasium as gym
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support import assert_same_state
from tf2rl_ports.envs.stages import FrameStack
from tf2rl_ports.rl.replay import Layout, Replay
from tf2rl_ports.run.checkpoints import Checkpoints

GAMMA = 0.5
episodes = st.lists(st.tuples(st.integers(1, 7), st.booleans()), min_size=1, max_size=8)


class NumberedScreens(gym.Env):
    observation_space, action_space, number = (
        gym.spaces.Box(0, 255, (2, 3), np.uint8),
        gym.spaces.Discrete(99),
        0,
    )

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        self.number += 1
        return np.full((2, 3), self.number, np.uint8), 0.0, False, False, {}


def play(script, depth, after_step):
    """Tells `after_step` each transition as the policy saw it, and returns them all."""
    env = FrameStack(NumberedScreens(), lambda screen: screen, depth) if depth else NumberedScreens()
    seen = []
    for length, terminates in script:
        state = env.reset()[0]
        after_step("begin", state)
        for step in range(length):
            next_state, last = env.step(0)[0], step == length - 1
            seen.append((state, len(seen), len(seen) + 1.0, next_state, last and terminates, last))
            after_step("add", seen[-1])
            state = next_state
    return seen


def new_replay(capacity, depth, n_step=1):
    return Replay(capacity, Layout((2, 3, depth) if depth else (2, 3), np.uint8, depth), GAMMA, n_step)


def feed(replay, kind, value):
    if kind == "begin":
        replay.begin_episode(value)
    else:
        replay.add(*value[1:5])


def obvious_transition(seen, index, n_step):
    reward, discount = 0.0, 1.0
    for _, _, step_reward, next_state, terminated, last in seen[index : index + n_step]:
        reward, discount = reward + discount * step_reward, discount * GAMMA * (not terminated)
        following = next_state
        if last:
            break
    return seen[index][0], seen[index][1], reward, following, discount


@given(episodes, st.integers(1, 12), st.integers(0, 4), st.integers(1, 4))
def test_replay_returns_what_the_policy_saw(script, capacity, depth, n_step):
    replay = new_replay(capacity, depth, n_step)
    seen = play(script, depth, lambda *event: feed(replay, *event))
    assert len(replay) == min(len(seen), capacity)
    held = np.arange(len(seen) - len(replay), len(seen))
    for index, actual in zip(held, zip(*replay.gather(held), strict=True), strict=True):
        assert_same_state(actual, obvious_transition(seen, index, n_step))


@given(episodes, st.integers(1, 4))
def test_frame_stack_holds_the_episodes_last_frames(script, depth):
    screens = []

    def check(kind, value):
        stack = value if kind == "begin" else value[3]
        number = screens[-1] + 1 if screens else 1
        screens[:] = [number] * depth if kind == "begin" else [*screens[1:], number]
        assert stack[0, 0].tolist() == screens

    play(script, depth, check)


@given(episodes, st.integers(1, 12), st.integers(0, 4), st.integers(1, 9))
def test_a_replay_saved_and_restored_again_and_again_is_unchanged(
    tmp_path_factory, script, capacity, depth, period
):
    folder, unbroken, resumed, events = tmp_path_factory.mktemp("replay"), new_replay(capacity, depth), [], []
    resumed.append(new_replay(capacity, depth))

    def on_event(*event):
        feed(unbroken, *event)
        feed(resumed[-1], *event)
        events.append(event)
        if len(events) % (3 * period) == 0:
            state = Checkpoints(folder).save({}, {}, resumed[-1].state()).read("state")
            resumed.append(new_replay(capacity, depth))
            assert resumed[-1].restore(state)

    play(script, depth, on_event)
    held = np.arange(unbroken.added - len(unbroken), unbroken.added)
    assert_same_state(unbroken.gather(held), resumed[-1].gather(held))


@given(st.integers(20, 60), st.integers(1, 3), st.integers(0, 99))
def test_batches_drawn_ahead_are_those_drawn_in_turn(capacity, n_step, seed):
    events = []
    play([(9, True), (7, False)] * 4, 0, lambda *event: events.append(event))
    replay, in_turn, ahead = new_replay(capacity, 0, n_step), *(np.random.default_rng(seed) for _ in range(2))
    for event in events[:40]:
        feed(replay, *event)
    batches = replay.sample_ahead(2, range(8), ahead)
    expected, coming = [replay.sample(2, in_turn)], iter(events[40:])
    while 2 * len(expected) < len(batches.reward):
        feed(replay, *(event := next(coming)))
        if event[0] == "add":
            expected.append(replay.sample(2, in_turn))
    assert_same_state(tuple(batches), [np.concatenate(column) for column in zip(*expected, strict=True)])
    assert ahead.random() == in_turn.random()


def test_sampling_is_uniform_over_the_ring():
    replay = new_replay(4, 0)
    play([(10, True)], 0, lambda *event: feed(replay, *event))
    counts = np.bincount(replay.sample(8000, np.random.default_rng(0)).action)
    assert counts[:6].sum() == 0
    np.testing.assert_allclose(counts[6:], 2000, rtol=0.06)


def test_a_million_atari_transitions_take_under_seven_and_a_half_gigabytes():
    assert 7.0e9 < 1_000_000 * Layout((84, 84, 4), np.uint8, 4).row_bytes < 7.1e9


def test_a_save_writes_only_the_new_frames(tmp_path):
    replay, rng = Replay(500, Layout((84, 84, 4), np.uint8, 4), GAMMA), np.random.default_rng(0)
    checkpoints, listings = Checkpoints(tmp_path), []
    replay.begin_episode(np.zeros((84, 84, 4), np.uint8))
    for _ in range(6):
        for _ in range(200):
            replay.add(0, 0.0, rng.integers(0, 256, (84, 84, 4), np.uint8), False)
        checkpoints.save({}, {}, replay.state())
        listings.append(
            {(path.name, path.stat().st_mtime_ns) for path in checkpoints.directory.glob("pieces/*")}
        )
        assert len(listings[-1] - (listings[-2] if len(listings) > 1 else set())) == 1
    assert len(listings[-1]) == 4
    restored = Replay(500, Layout((84, 84, 4), np.uint8, 4), GAMMA)
    restored.restore(checkpoints.newest().read("state"))
    assert_same_state(restored.gather(np.arange(700, 1200)), replay.gather(np.arange(700, 1200)))
