import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from tests.apex.stand_ins import tiny
from tests.support import trainer_of
from tf2rl_ports.ports.apex.messages import Delivery
from tf2rl_ports.ports.apex.transitions import Rows
from tf2rl_ports.rl.packing import Packer, from_plain, to_plain
from tf2rl_ports.rl.prioritised_replay import Prioritisation, PrioritisedReplay, SumTree
from tf2rl_ports.state import Piece

IMAGE = (36, 40, 3)


def numbered_replay(capacity, row_bytes=8):
    return PrioritisedReplay(
        capacity, {"number": ((), np.int64)}, row_bytes, Prioritisation(1, 0.5, 0.5, 0.1)
    )


def add(replay, count):
    numbers = replay.added + np.arange(count)
    replay.add({"number": numbers}, numbers % 7)


def frozen(state):
    """As a checkpoint does: reads every piece at once."""
    for entry in state["pieces"]:
        entry["rows"] = Piece(entry["rows"].key, entry["rows"].read().copy)
    return state


@given(st.data(), st.integers(1, 600))
def test_tree_agrees_with_a_running_sum(data, capacity):
    tree, plain = SumTree(capacity), [0] * capacity
    changes = st.lists(st.tuples(st.integers(0, capacity - 1), st.integers(0, 9)), min_size=1, max_size=12)
    for batch in data.draw(st.lists(changes, min_size=1, max_size=5)):
        tree.set(*map(np.array, zip(*batch, strict=True)))
        for slot, priority in batch:
            plain[slot] = priority
        assert tree.total == sum(plain)
        # Whole and half numbers are exact, and hit every boundary.
        points, sums = np.arange(2 * sum(plain) + 1) / 2, np.cumsum(plain)
        if any(plain):
            expected = [np.flatnonzero((sums >= point) & (sums > 0))[0] for point in points]
            assert tree.find(points).tolist() == expected


def test_a_million_updates_leave_no_drift_and_draw_no_empty_slot():
    tree, rng = SumTree(5000), np.random.default_rng(0)
    for _ in range(1000):
        tree.set(rng.integers(3000, size=1000), 10.0 ** rng.uniform(-12, 12, 1000))
    tree.set(np.arange(3000), np.zeros(3000))
    tree.set(np.array([17, 2999]), np.array([1e-9, 3e-9]))
    assert tree.total == 1e-9 + 3e-9
    slots = tree.find(np.linspace(0, 1 + 1e-9, 4000) * tree.total)
    assert slots.tolist() == [17] * 1000 + [2999] * 3000


def test_rows_are_drawn_by_priority_and_weighted_against_it():
    replay = numbered_replay(10)
    replay.add({"number": np.array([70, 80])}, np.array([0.5, -3.5]))
    sample = replay.sample(5, np.random.default_rng(0))
    assert sample.rows["number"].tolist() == [70, 80, 80, 80, 80]
    np.testing.assert_allclose(sample.weights, [1, *[4**-0.6] * 4])


@given(st.integers(1, 40), st.lists(st.integers(1, 50), min_size=1, max_size=6), st.sampled_from([8, 2**23]))
def test_ring_holds_the_newest_rows_across_restores(capacity, counts, row_bytes):
    unbroken, resumed = numbered_replay(capacity), numbered_replay(capacity, row_bytes)
    for count in counts:
        add(unbroken, count), add(resumed, count)
        state, resumed = frozen(resumed.state()), numbered_replay(capacity, row_bytes)
        resumed.restore(state)
        one, other = (replay.sample(700, np.random.default_rng(0)) for replay in (unbroken, resumed))
        np.testing.assert_equal(tuple(one), tuple(other))
        assert set(one.rows["number"]) == set(range(unbroken.added)[-capacity:])
        np.testing.assert_array_equal(resumed.tree.priorities[one.slots], one.rows["number"] % 7 + 0.5)


def test_replay_that_lost_its_pieces_starts_empty():
    replay, resumed = numbered_replay(10), numbered_replay(10)
    add(replay, 5)
    resumed.restore({**replay.state(), "pieces": [{"span": (0, 5), "rows": None}]})
    assert (len(resumed), resumed.tree.total) == (0, 0)


@pytest.mark.parametrize("depth", [1, 3])
def test_frames_are_kept_once_and_come_back_exactly(depth):
    frames = np.random.default_rng(0).integers(256, size=(*IMAGE[:2], 9), dtype=np.uint8)
    stacks = np.array([frames[..., first : first + depth] for first in range(10 - depth)])
    packer = Packer(Box(0, 255, stacks.shape[1:], np.uint8))
    packed = np.array([packer.pack(stack) for stack in stacks])
    plain = to_plain({"state": packed[:-1], "next_state": packed[1:], "action": np.arange(3)})
    assert len(plain["frame_ends"]) == 9
    assert all(array.dtype != object for array in plain.values())
    columns = from_plain(plain)
    np.testing.assert_equal(packer.unpack(columns["state"], columns["next_state"]), [stacks[:-1], stacks[1:]])
    assert columns["action"].tolist() == [0, 1, 2]


def test_a_prefetched_batch_comes_in_order_and_leaves_newer_rows_their_priorities():
    sizes = {"replay_capacity": 4, "batch_size": 4, "prefetch_batches": 1}
    learner, seen = trainer_of("apex/cartpole", tiny(alpha=1, priority_epsilon=1, **sizes)).loop, []

    def store(*numbers):
        columns = (np.zeros((len(numbers), *shape), dtype) for shape, dtype in learner.types.values())
        learner.store(
            Delivery(Rows(*columns)._replace(reward=np.array(numbers)), np.ones(len(numbers)), 0, [])
        )

    def update(batch):
        seen.append(batch.reward.tolist())
        learner.agent.latest = {"td_error": np.full(4, len(seen))}
        return {"loss": 0.0}

    learner.agent.update = update
    store(0, 1, 2, 3), learner.update(), store(4), learner.update()
    assert learner.replay.tree.priorities[:4].tolist() == [2, 3, 3, 3]
    learner.update(), learner.close()
    assert seen == [[0, 1, 2, 3], [0, 1, 2, 3], [4, 1, 2, 3]]
