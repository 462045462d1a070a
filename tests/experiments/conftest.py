import pytest

from tests.experiments import fake_train
from tf2rl_ports import Report
from tf2rl_ports.experiments import local, reproduction


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(reproduction, "train", fake_train.train)
    monkeypatch.setattr(local, "POLL_SECONDS", 0.05)
    monkeypatch.delenv(local.THREADS, raising=False)
    monkeypatch.setattr(local, "MIN_BYTES", 1)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes a second, and has its own tests."""
    monkeypatch.setattr(Report, "write", lambda report, out: [out])
