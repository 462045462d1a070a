import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tf2rl_ports.compute import compiled
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.exploration import boltzmann, epsilon_greedy, from_logits
from tf2rl_ports.rl.layers import Dueling
from tf2rl_ports.rl.optimizers import Adam
from tf2rl_ports.rl.returns import discounted_returns
from tf2rl_ports.rl.seeds import stream


@given(
    st.lists(st.tuples(st.floats(-9, 9), st.sampled_from([0.0, 0.9])), min_size=1, max_size=9),
    st.floats(-9, 9),
)
def test_discounted_returns_are_the_plain_sums(steps, bootstrap):
    rewards, discounts = zip(*steps, strict=True)
    terms = [*rewards, bootstrap]
    expected = [
        sum(np.prod(discounts[start:later]) * terms[later] for later in range(start, len(terms)))
        for start in range(len(steps))
    ]
    np.testing.assert_allclose(discounted_returns(rewards, discounts, bootstrap), expected, atol=1e-9)


def test_double_q_takes_the_choosers_action_and_passes_no_gradient():
    next_q, chooser = tf.Variable([[1.0, 5.0]]), tf.constant([[9.0, 0.0]])
    with tf.GradientTape() as tape:
        plain = losses.q_learning_target(tf.constant([2.0]), tf.constant([0.5]), next_q)
    assert plain == 4.5
    assert tape.gradient(plain, next_q) is None
    assert losses.q_learning_target(tf.constant([2.0]), tf.constant([0.5]), next_q, chooser) == 2.5


def test_dueling_centres_the_advantages():
    assert Dueling()(np.array([[10.0]]), np.array([[1.0, 3.0]])).numpy().tolist() == [[9.0, 11.0]]


@pytest.mark.parametrize(("after", "step"), [(True, 0.5), (False, 0.1 / 1.1)])
def test_adams_epsilon_has_two_places(after, step):
    weight = tf.Variable([0.0])
    Adam([weight], beta2=0.99, epsilon=1.0, epsilon_after_correction=after).apply([tf.constant([1.0])], 1.0)
    assert weight.numpy()[0] == pytest.approx(-step, rel=1e-5)


def test_random_choices_follow_their_probabilities():
    rng, q = stream(0, "test"), np.log([1.0, 3.0])
    assert np.mean([epsilon_greedy(q, 0.4, rng) for _ in range(4000)]) == pytest.approx(0.8, abs=0.02)
    assert np.mean([boltzmann(q + 400, rng) for _ in range(4000)]) == pytest.approx(0.75, abs=0.02)
    logits = np.tile([-np.inf, 1.0, -np.inf, 0.0, -np.inf], (999, 1))
    assert set(from_logits(logits, rng.random((999, 1)))) == {1, 3}


def test_streams_differ_by_seed_purpose_and_worker():
    paths = [(0, "a", 0), (1, "a", 0), (0, "b", 0), (0, "a", 1), (0, "a", 0)]
    assert len({stream(*path).random() for path in paths}) == 4


@pytest.mark.parametrize("xla", [False, True])
def test_compiled_traces_once_and_agrees_with_the_public_call(xla, monkeypatch):
    traces, total = [], tf.Variable(0.0)

    def add(values):
        traces.append(1)
        total.assign_add(tf.reduce_sum(values))
        return {"total": tf.identity(total), "doubled": [2 * values]}

    monkeypatch.setattr(compiled, "_public_call", None)
    direct = compiled.Compiled(add, [tf.TensorSpec([None])], xla=xla)
    monkeypatch.undo()
    monkeypatch.setattr(compiled, "_direct_call", lambda *arguments: lambda arrays: len(None))
    monkeypatch.setattr(compiled, "_direct_call_works", compiled._direct_call_works.__wrapped__)
    public = compiled.Compiled(add, [tf.TensorSpec([None])], xla=xla)
    assert [call([1.0] * length)["total"] for length in (1, 2) for call in (direct, public)] == [1, 2, 4, 6]
    assert direct([3.0])["doubled"][0] == public([3.0])["doubled"][0] == [6.0]
    assert len(traces) == 2
