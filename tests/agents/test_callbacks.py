import os
import signal
import threading

import pytest
from tf2rl_ports.ports.dqn.ahead import UpdatesAhead
from tf2rl_ports.training.off_policy import OffPolicyTrainer

import tf2rl_ports
from tests.all_ports.tiny import PRESETS, tiny
from tests.support import assert_same_run, checkpoint_steps, record, rows
from tf2rl_ports.agents import Agent


class Diary(tf2rl_ports.Callback):
    def __init__(self):
        self.hooks, self.episodes, self.threads = [], [], set()

    def note(self, hook):
        self.hooks += [hook] * (hook not in self.hooks[-1:])
        self.threads.add(threading.current_thread())

    def on_start(self, run):
        self.note("start")
        self.agent = run.agent

    def on_episode(self, run, episode):
        self.note("episode")
        self.episodes.append(episode)
        if len(self.episodes) == 3:
            run.stop()

    def on_evaluation(self, run, evaluation):
        self.note("evaluation")

    def on_checkpoint(self, run):
        self.note("checkpoint")

    def on_end(self, run):
        self.note("end")


@pytest.mark.extended
@pytest.mark.parametrize("port", PRESETS)
def test_every_port_tells_its_callbacks_and_stops_for_them(port, tmp_path):
    diary, closing = Diary(), ["mpi_pg.num_eval_episodes = 1"] * (port == "mpi_pg")
    run = tf2rl_ports.train(
        PRESETS[port], out=tmp_path, steps=50_000, bindings=tiny(port) + closing, callbacks=[diary]
    )
    assert run.status == "finished" and run.agent_steps == checkpoint_steps(run) < 50_000
    assert diary.hooks[0] == "start" and diary.hooks[-1] == "end"
    assert {"episode", "checkpoint", "evaluation"} <= set(diary.hooks)
    assert [episode.score for episode in diary.episodes] == [float(row["return"]) for row in rows(run)]
    assert diary.threads == {threading.current_thread()} and isinstance(diary.agent, Agent)


def test_a_callback_that_fails_costs_no_step(tmp_path):
    class Failing(tf2rl_ports.Callback):
        def on_episode(self, run, episode):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        tf2rl_ports.train("dqn/cartpole", out=tmp_path, callbacks=[Failing()])
    assert record(tmp_path)["status"] == "failed"
    assert checkpoint_steps(tmp_path) == int(rows(tmp_path)[0]["agent_steps"])
    with pytest.raises(tf2rl_ports.BadInput, match="instance"):
        tf2rl_ports.train("dqn/cartpole", out=tmp_path, callbacks=[print])


def test_updates_computed_ahead_give_way_to_signals_and_callbacks_and_change_nothing(tmp_path, monkeypatch):
    def train(out, **options):
        bindings = ["dqn.hot_start = 3000", "dqn.batch_size = 2", "dqn.eval_interval = None"]
        return tf2rl_ports.train("dqn/cartpole", out=tmp_path / out, steps=3200, bindings=bindings, **options)

    whole, dropped, signalled = train("whole"), [], []
    drop, play = UpdatesAhead.drop_untaken, OffPolicyTrainer.play

    def play_and_signal(trainer, run, action):
        if len(trainer.updates.ready) > 5 and not signalled:
            signalled.append(run.agent_steps)
            os.kill(os.getpid(), signal.SIGINT)
        return play(trainer, run, action)

    monkeypatch.setattr(UpdatesAhead, "drop_untaken", lambda self: dropped.append(drop(self)) or dropped[-1])
    monkeypatch.setattr(OffPolicyTrainer, "play", play_and_signal)
    with pytest.raises(KeyboardInterrupt):
        train("parts")
    assert checkpoint_steps(tmp_path / "parts") == signalled[0] + 1 and dropped[-1] >= 5

    class OnTime(tf2rl_ports.Callback):
        def on_episode(self, run, episode):
            assert run.agent_steps == episode.agent_steps

    assert_same_run(train("parts", callbacks=[OnTime()]), whole)
    assert sum(map(bool, dropped)) > 1
