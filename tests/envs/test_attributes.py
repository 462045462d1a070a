import collections
import random
import threading
import types

import numpy as np
import pytest

from tf2rl_ports.run.checkpoints import read_state, write_state
from tf2rl_ports.state.attributes import Attributes

VALUES = [
    *(None, True, 2**70, float("nan"), 1j, "text", b"\0bytes\0", np.float32(0.5), np.float64(2), np.bool_(1)),
    np.arange(6, dtype=np.int16).reshape(2, 3),
    [1, (2.0, {"b", "a"}), frozenset([3])],
    {(0, 1): [np.int8(2)], "$array": None},
    collections.deque([1, 2], maxlen=2),
    collections.Counter("aab"),
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, a=[1]),
]


def through_a_file(state, folder):
    with (folder / "state.npz").open("wb") as file:
        write_state(file, state)
    return read_state(folder / "state.npz", None)


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_with_its_type(value, tmp_path):
    one, other = types.SimpleNamespace(), types.SimpleNamespace()
    attributes = Attributes(one)
    one.value = value
    Attributes(other).restore(through_a_file(attributes.state(), tmp_path))
    assert type(other.value) is type(value)
    assert repr(other.value) == repr(value) or other.value == value
    assert Attributes(one).state() == {}


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_continues_its_stream(kind, tmp_path):
    one, other = types.SimpleNamespace(rng=kind(0)), types.SimpleNamespace(rng=kind(1))
    attributes = Attributes(one)
    one.rng.random()
    Attributes(other).restore(through_a_file(attributes.state(), tmp_path))
    assert other.rng.random() == one.rng.random()


def test_only_changes_are_saved_and_later_ones_are_undone():
    log, lock = [], threading.Lock()
    holder = types.SimpleNamespace(rate=0.1, count=0, log=log, lock=None)
    attributes = Attributes(holder)
    log.append(1)
    state = attributes.state()
    assert state.keys() == {"log"}
    log.append(2)
    holder.count, holder.late, holder.lock = 5, True, lock
    attributes.restore(state)
    assert vars(holder) == {"rate": 0.1, "count": 0, "log": [1], "lock": lock} and holder.log is log


def test_a_holder_that_is_used_again_keeps_saving_what_was_restored():
    attributes = Attributes(types.SimpleNamespace(level=3))
    attributes.restore({"level": 3})
    assert attributes.state() == {"level": 3}
