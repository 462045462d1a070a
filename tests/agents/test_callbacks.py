import pytest

import tf2rl_ports
from tests.support import checkpoint_steps, record, rows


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
