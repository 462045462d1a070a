"""The service and its client, over the real transport on loopback."""

import contextlib
import select
import socket
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from gymnasium.spaces import Box
from zmq.utils.monitor import recv_monitor_message

import tf2rl_ports
from tests.apex.stand_ins import config_of, free_address
from tests.support import wait_until
from tf2rl_ports.errors import BadInput, RunFailure
from tf2rl_ports.ports.apex.cluster import transport
from tf2rl_ports.ports.apex.cluster.client import LearnerClient, RunEnded
from tf2rl_ports.ports.apex.cluster.roles import Address, Endpoint
from tf2rl_ports.ports.apex.cluster.service import LearnerService, Source
from tf2rl_ports.ports.apex.cluster.transport import Client, NoAnswer, Server, key_pair
from tf2rl_ports.ports.apex.messages import Delivery, Report, Welcome, encode
from tf2rl_ports.ports.apex.transitions import Rows, column_types
from tf2rl_ports.rl.packing import Packer

TOKEN = "the learner's secret"
TYPES = column_types(Packer(Box(-1, 1, (4,))))


class Listening:
    def __init__(self, address):
        self.config, self.updates, self.address = config_of(num_actors=2), 0, address
        # The weights take four pieces.
        source = Source(lambda index: Welcome(2, 0, 10), lambda: self.updates, lambda: self.weights)
        self.service = LearnerService(self.config, TYPES, source)
        self.server = Server(Endpoint(address, TOKEN), self.service.answer)

    @property
    def weights(self):
        return np.arange(3_000_000, dtype=np.float32) + self.updates

    def joined(self, index=0, token=TOKEN, address=None, **values):
        client = LearnerClient(config_of(**values), index, Endpoint(address or self.address, token))
        client.join()
        return client

    def taken(self):
        return [(queued.actor, queued.delivery.steps) for queued in iter(self.service.take, None)]


@pytest.fixture
def learner():
    listening = Listening(free_address())
    yield listening
    listening.server.close()


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("tf2rl_ports.ports.apex.cluster.client._RETRY_SECONDS", 0.01)


@contextlib.contextmanager
def tunnel_to(address):
    """Like `ssh -L`. Yields its own address, and all that passed towards the learner and back."""
    sent, received, closing = bytearray(), bytearray(), threading.Event()

    def forward(near, far):
        while not closing.is_set():
            for source in select.select([near, far], [], [], 0.05)[0]:
                if not (data := source.recv(2**16)):
                    return
                (sent if source is near else received).extend(data)
                (far if source is near else near).sendall(data)

    def serve():
        while not closing.is_set():
            with (
                contextlib.suppress(OSError),
                entrance.accept()[0] as near,
                socket.create_connection(address) as far,
            ):
                forward(near, far)

    with socket.create_server(("127.0.0.1", 0)) as entrance:
        entrance.settimeout(0.05)
        (thread := threading.Thread(target=serve)).start()
        try:
            yield Address(*entrance.getsockname()), sent, received
        finally:
            closing.set(), thread.join()


def delivery(number, rows=4, reports=()):
    columns = (np.zeros((rows, *shape), dtype) for shape, dtype in TYPES.values())
    return Delivery(Rows(*columns), None, number, list(reports))


def test_a_full_queue_makes_actors_wait_in_order(learner):
    clients = [learner.joined(0), learner.joined(1)]
    for number in range(4):
        assert not clients[number % 2].held_up()
        clients[number % 2].push(delivery(number))
    assert [client.held_up() for client in clients] == [True, True]
    learner.service.take()
    assert [client.held_up() for client in clients] == [False, True]
    assert learner.taken() == [(1, 1), (0, 2), (1, 3)]


def test_a_batch_whose_reply_was_lost_arrives_once(learner, monkeypatch):
    client, ask, calls = learner.joined(), Client.ask, []

    def lose_every_other_reply(*arguments):
        calls.append(ask(*arguments))
        if len(calls) % 2:
            raise NoAnswer
        return calls[-1]

    monkeypatch.setattr(Client, "ask", lose_every_other_reply)
    client.push(delivery(1)), client.push(delivery(2))
    assert (len(calls), learner.taken()) == (4, [(0, 1), (0, 2)])


def test_weights_come_in_pieces_of_one_version_and_only_when_new(learner, monkeypatch):
    client, ask = learner.joined(), Client.ask
    np.testing.assert_array_equal(client.weights(), learner.weights)
    assert client.weights() is None

    def update_before_each_piece(*arguments):
        learner.updates += 1
        return ask(*arguments)

    monkeypatch.setattr(Client, "ask", update_before_each_piece)
    np.testing.assert_array_equal(client.weights(), np.arange(3_000_000) + 1)


@pytest.mark.parametrize(
    ("actor", "reason"),
    [
        ({"token": "a guess"}, "TF2RL_PORTS_TOKEN differs"),
        ({"n_step": 9}, "apex.n_step: 9 in the actor"),
        ({"index": 2}, "takes actors 0 to 1"),
    ],
)
def test_a_stranger_is_refused_with_the_reason(learner, actor, reason):
    with pytest.raises(BadInput, match=reason) as refusal:
        learner.joined(**actor)
    assert TOKEN not in str(refusal.value) and not learner.service.sessions


def test_traffic_can_be_neither_read_nor_replayed(learner):
    with tunnel_to(learner.address) as (address, sent, received):
        client = learner.joined(address=address)
        client.push(delivery(1))
        weights = client.weights()
    assert len(received) > weights.nbytes and learner.taken() == [(0, 1)]
    for secret in (TOKEN.encode(), b"$array", b"session", b"welcome", weights[1000:1008].tobytes()):
        assert secret not in sent + received

    learner.service.sessions.clear()
    with socket.create_connection(learner.address, 30) as again, contextlib.suppress(ConnectionError):
        again.sendall(sent)
        while again.recv(2**16):
            pass
    assert not learner.service.sessions and not learner.taken()


@pytest.mark.parametrize("encrypted", [False, True], ids=["in clear text", "with the learner's public key"])
def test_only_the_actors_key_gets_in(learner, encrypted):
    with zmq.Context() as context, context.socket(zmq.REQ) as other:
        other.linger = 0
        if encrypted:
            other.curve_serverkey = key_pair(TOKEN, "learner")[0]
            other.curve_publickey, other.curve_secretkey = zmq.curve_keypair()
        with other.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED) as monitor:
            other.connect(f"tcp://{learner.address}")
            event = recv_monitor_message(monitor)["event"]
            other.disable_monitor()
    assert event == zmq.EVENT_DISCONNECTED


def test_a_tunnel_with_no_learner_behind_it_is_not_taken_for_a_wrong_token(learner):
    with tunnel_to(free_address()) as (address, *_), pytest.raises(RunFailure, match="no answer"):
        learner.joined(address=address, join_seconds=0.5)


def test_wrong_tokens_are_logged_once_a_minute(learner, notices, monkeypatch):
    def counts():
        return [line.partition("(")[2] for line in notices.messages if "lacks the learner's" in line]

    with pytest.raises(BadInput):
        learner.joined(token="yesterday's secret")
    wait_until(counts)
    learner.joined()
    assert len(counts()) == 1
    monkeypatch.setattr(transport, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 60))
    wait_until(lambda: counts()[-1] == "3 so far).")


def test_another_version_is_refused(learner):
    request = {"kind": "join", "task": 0, "session": "a", "version": "0.0.1", "bindings": {}}
    reply = Client(Endpoint(learner.address, TOKEN)).ask(encode(request), 30)
    assert reply == {"refused": f"it runs version 0.0.1, and the learner {tf2rl_ports.__version__}."}


def test_bad_messages_are_refused_and_harm_nothing(learner):
    client = learner.joined()
    of_objects = encode({"task": np.zeros(1)}).replace(b"<f8", b"|O8")
    for request in (b"", b"\xff" * 9, encode({"kind": "push"}), of_objects):
        assert "malformed" in Client(Endpoint(learner.address, TOKEN)).ask(request, 30)["refused"]
    with pytest.raises(BadInput, match="state is float32"):
        client.push(delivery(1, rows=5))
    with pytest.raises(RunFailure, match=r"Lower apex\.trajectory"):
        client.push(delivery(2, rows=2_000_000))
    client.push(delivery(3))
    assert learner.taken() == [(0, 3)]


def test_a_newcomer_takes_over_its_number_and_its_count_of_games(learner):
    old = learner.joined()
    old.push(delivery(1, reports=[Report(1, 1, 1, 1, 1, 1)]))
    new = learner.joined()
    new.push(delivery(2))
    with pytest.raises(BadInput, match="another process has joined as actor 0"):
        old.push(delivery(3))
    assert (new.welcome.games, learner.taken()) == (11, [(0, 1), (0, 2)])


def test_an_actor_rejoins_a_restarted_learner_and_hears_of_its_end(learner):
    client = learner.joined()
    client.push(delivery(1))
    learner.server.close()
    second = Listening(learner.address)
    client.push(delivery(2))
    assert second.taken() == [(0, 2)]
    second.service.dismiss()
    with pytest.raises(RunEnded):
        client.weights()
    second.server.close()


def test_an_actor_gives_up_on_a_learner_that_is_gone(learner):
    client = learner.joined(lost_seconds=0.5)
    learner.server.close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(learner.address)
    time.sleep(0.1)
    with pytest.raises(RunFailure, match=f"no answer from the learner at {learner.address} for 0.5 s"):
        client.keep_alive()


def test_an_idle_client_does_not_keep_calling_a_learner_that_is_gone(learner):
    """Each call would leave an event that nobody reads, until ZeroMQ's thread blocks on them."""
    client = learner.joined()
    learner.server.close()
    with socket.create_server(learner.address) as successor:
        assert client.joined and not select.select([successor], [], [], 1)[0]


def test_two_learners_never_share_a_port(learner):
    with pytest.raises(BadInput, match="already in use"):
        Listening(learner.address)
