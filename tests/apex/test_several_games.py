"""One network on two games: no figure is a mean over both."""

import json

import pytest

import tf2rl_ports
from tests.apex.stand_ins import actor_thread, config_of, free_address, tiny
from tests.support import tags
from tf2rl_ports.cli.main import main
from tf2rl_ports.run import console

TEN, THOUSAND = "tests.odd_envs:Ten-v0", "tests.odd_envs:Thousand-v0"


class UntilBothHavePlayed(tf2rl_ports.Callback):
    def __init__(self):
        self.games = set()

    def on_episode(self, run, episode):
        self.games.add(episode.task)
        if len(self.games) == 2:
            run.stop()


@pytest.mark.extended
def test_each_game_has_its_own_figure_everywhere(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(console, "_PLAIN_LINE_SECONDS", 0)
    values = {"env": [TEN, THOUSAND], "num_actors": 2, "num_eval_episodes": 1}
    address, config = free_address(), config_of(**values)
    with actor_thread(config, address, 0), actor_thread(config, address, 1):
        options = {"learner": str(address), "bindings": tiny(**values), "callbacks": [UntilBothHavePlayed()]}
        run = tf2rl_ports.train("apex/cartpole", out=tmp_path, **options)
    shown = capsys.readouterr().err
    assert f"{TEN} 10  {THOUSAND} 1000" in shown and "505.00" not in shown
    logged = {tag: points[-1][1] for tag, points in tags(run).items() if tag.startswith("eval/")}
    assert logged == {f"eval/score/{TEN}": 10, f"eval/score/{THOUSAND}": 1000}

    assert main(["eval", str(tmp_path), "--episodes=1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["mean_return"] is None
    assert {game: part["mean_return"] for game, part in result["tasks"].items()} == {TEN: 10, THOUSAND: 1000}
    assert main(["eval", str(tmp_path), "--episodes=1"]) == 0
    assert f"\n{THOUSAND}: mean return 1000.00" in capsys.readouterr().out

    comparisons = tf2rl_ports.Report(run).comparisons
    scores = {one.protocol.name: {score.mean for score in one.scores} for one in comparisons}
    assert scores == {"Ten-v0": {10}, "Thousand-v0": {1000}}
