import pytest

import tf2rl_ports


@pytest.mark.extended
def test_a_pruned_trial_stops_early_and_a_second_call_adds_to_the_study(tmp_path):
    optuna = pytest.importorskip("optuna")
    from examples.optuna_search import main

    main(tmp_path, trials=1, steps=1200)
    study = main(tmp_path, trials=1, steps=1200, pruner=optuna.pruners.ThresholdPruner(lower=1000))
    whole, pruned = tf2rl_ports.status(tmp_path)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert set(study.trials[1].intermediate_values) < set(study.trials[0].intermediate_values)
    assert whole.agent_steps >= 1200 and whole.updates > 0
    assert (pruned.status, pruned.agent_steps < 600) == ("finished", True)
    assert study.best_value == tf2rl_ports.evaluate(whole).mean_return
