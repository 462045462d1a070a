import numpy as np
from gymnasium.spaces import Box

from tests.parity.cases import cases, named_weights
from tests.support import bindings_for, settings_of
from tf2rl_ports import Transitions
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.loops.bursts import burst
from tf2rl_ports.training.registry import get_port


class RecordedNoise:
    def __init__(self, *draws):
        self.noise = np.stack(draws, axis=1)

    def standard_normal(self, shape, dtype):
        return self.noise


def agent_and_batch(case, port, values, execution, *noise):
    inputs, limit = case.inputs, values.pop("action_limit")
    spaces = Spaces(
        Box(-9, 9, inputs["observation"].shape[1:]), Box(-limit, limit, (values.pop("action_dim"),))
    )
    of_adam = bindings_for("adam", **{name: values.pop(name) for name in ("beta1", "beta2", "epsilon")})
    values["hidden_units"] = values.pop("hidden_sizes")
    settings = settings_of(f"{port}/origin", of_adam, execution=execution, **values)
    agent = get_port(port).make_agent(settings, spaces, Devices())
    agent.rng = RecordedNoise(*(inputs[name] for name in noise))
    variables = named_weights(agent.actor, "actor/")
    if port == "td3":
        variables |= named_weights(agent.target_actor, "target_actor/")
    for prefix, critics in (("", agent.critics), ("target_", agent.target_critics)):
        variables |= {
            prefix + name.replace("_", "/", 1): each for name, each in named_weights(critics).items()
        }
    case.assign(variables)
    columns = map(inputs.get, ("observation", "action", "reward", "next_observation"))
    return agent, Transitions(*columns, settings.gamma * ~inputs["done"]), variables


def outputs(agent, batch, action_name, suffix=""):
    q1, q2 = agent.critics([batch.observation, agent.prepared(batch).action])
    named = {action_name: list(map(agent.act, batch.observation)), "q1": q1[:, 0], "q2": q2[:, 0]}
    return {name + suffix: value for name, value in named.items()}


def updates(case, agent, batch, execution):
    """As in a run, where 'fast' makes them in bursts."""
    rows = np.arange(len(batch.reward))[None]
    return [
        burst(agent, batch, rows) if execution == "fast" else agent.update(batch) for _ in range(case.updates)
    ]


@cases("sac")
def test_sac(case, execution):
    values, limit = dict(case.settings), case.settings["action_limit"]
    log_std_range = values.pop("log_std_min"), values.pop("log_std_max")
    values["actor_learning_rate"] = values["critic_learning_rate"] = values.pop("learning_rate")
    agent, batch, variables = agent_and_batch(case, "sac", values, execution, "next_noise", "noise")
    actual = outputs(agent, batch, "mean_action")
    action, actual["logp"] = agent.sample(batch.observation, case.inputs["noise"])
    next_action, actual["next_logp"] = agent.sample(batch.next_observation, case.inputs["next_noise"])
    actual |= {"sampled_action": limit * action, "next_action": limit * next_action}
    actual["log_std"] = np.clip(agent.actor(batch.observation)[1], *log_std_range)
    actual["target"] = agent.execute(agent.loss, agent.prepared(batch))[1]["td_target"]
    metrics = updates(case, agent, batch, execution)
    actual |= {name: [each[name] for each in metrics] for name in ("actor_loss", "q1_loss", "q2_loss")}
    case.check(actual | outputs(agent, batch, "mean_action", "_after"), variables)


@cases("td3")
def test_td3(case, execution):
    agent, batch, variables = agent_and_batch(case, "td3", dict(case.settings), execution, "next_noise")
    actual = outputs(agent, batch, "actor_action")
    actual["next_action"] = case.settings["action_limit"] * agent.smoothed_action(agent.prepared(batch))
    actual["target"] = agent.execute(agent.loss, agent.prepared(batch))[1]["td_target"]
    metrics = updates(case, agent, batch, execution)
    actual["critic_loss"] = [each["loss"] for each in metrics]
    actual["actor_loss"] = [each["actor_loss"] for each in metrics[:: case.settings["policy_delay"]]]
    case.check(actual | outputs(agent, batch, "actor_action", "_after"), variables)
