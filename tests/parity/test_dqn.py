import numpy as np
from gymnasium.spaces import Box, Discrete

import tf2rl_ports
from tests.environments import registered
from tests.parity.cases import cases, named_weights
from tests.support import bindings_for, rows, settings_of, tags
from tf2rl_ports import Transitions
from tf2rl_ports.agents.dqn import DQN
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.compute.numpy_network import NumpyNetwork
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.envs.stages import grey_area_frame
from tf2rl_ports.loops.bursts import burst
from tf2rl_ports.ports.dqn.loop import episodic_epsilon
from tf2rl_ports.training.registry import get_port

PRESETS = {"cartpole": "dqn/cartpole", "atari": "dqn/pong", "episodic": "dqn/cartpole_episodic"}


def agent_and_batch(case, execution="fast"):
    values, inputs = dict(case.settings), case.inputs
    preset, actions = PRESETS[values.pop("network")], values.pop("num_action")
    values.pop("sync_after_update", None)
    bindings = [f"dqn.optimizer = @tf.train.{values.pop('optimizer')}"]
    if preset == "dqn/cartpole_episodic":
        bindings = bindings_for("adam", **{name: values.pop(name) for name in ("beta1", "beta2", "epsilon")})
    elif "beta1" in values:
        values["decay"], values["momentum"] = values.pop("beta1"), values.pop("beta2")
    state = inputs["state"]
    settings = settings_of(preset, bindings, batch_size=len(state), execution=execution, **values)
    agent = get_port("dqn").make_agent(
        settings, Spaces(Box(0, 255, state.shape[1:], state.dtype), Discrete(actions)), Devices()
    )
    agent.target_period = None
    variables = named_weights(agent.model, "online/") | named_weights(agent.target, "target/")
    case.assign(variables)
    batch = Transitions(
        state, inputs["action"], inputs["reward"], inputs["next_state"], settings.gamma * ~inputs["done"]
    )
    before = {"q": [agent.outputs(each) for each in state], "q_next": agent.target(batch.next_observation)}
    return agent, batch, variables, before


@cases("dqn_cartpole", "dqn_cartpole_adam", "dqn_cartpole_centered", "dqn_cartpole_rmsprop", "dqn_atari")
def test_update(case, execution):
    agent, batch, variables, actual = agent_and_batch(case, execution)
    observations, actual["loss"] = list(batch.observation), []
    for _ in range(case.updates):
        actual["loss"].append(agent.update(batch)["td_loss"])
    actual["q_after"] = list(map(agent.outputs, observations))
    case.check(actual, variables)


@cases("dqn_cartpole", "dqn_cartpole_adam", "dqn_cartpole_centered", "dqn_cartpole_rmsprop")
def test_updates_in_bursts_and_values_in_numpy(case):
    agent, batch, variables, actual = agent_and_batch(case)
    network, rows = NumpyNetwork.of(agent.model), np.arange(len(batch.action))[None]
    actual["q"] = network(batch.observation)
    actual["loss"] = [burst(agent, batch, rows)["td_loss"] for _ in range(case.updates)]
    network.read_weights()
    actual["q_after"] = network(batch.observation)
    case.check(actual, variables)


@cases("dqn_episodic", "dqn_episodic_huber")
def test_episodic_update(case, execution):
    agent, batch, variables, actual = agent_and_batch(case, execution)
    actual |= {"loss": [], "clipped_grad_norm": []}
    agent.details = ("gradients",)
    for update in range(case.updates):
        actual["loss"].append(agent.update(batch)["td_loss"])
        actual["clipped_grad_norm"].append(
            np.sqrt(sum(np.square(each).sum() for each in agent.latest["gradients"]))
        )
        if case.settings["sync_after_update"][update]:
            agent.sync_target()
    actual["q_after"] = [agent.outputs(each) for each in batch.observation]
    case.check(actual, variables)


@cases("dqn_epsilon")
def test_epsilon(case):
    agent, epsilons = (
        tf2rl_ports.make_agent("dqn/cartpole", bindings=bindings_for("dqn", **case.settings)),
        [],
    )
    for agent.agent_steps in case.inputs["step"]:
        epsilons.append(agent.epsilon)
    case.check({"epsilon": epsilons})


@cases("dqn_episodic_epsilon")
def test_episodic_epsilon(case):
    settings = settings_of("dqn/cartpole_episodic", **case.settings)
    case.check({"epsilon": [episodic_epsilon(settings, episodes) for episodes in case.inputs["episode"]]})


@cases("dqn_atari_frame")
def test_frame(case):
    case.check({"frame_rows": grey_area_frame(case.inputs["screen"])[case.settings["rows"]]})


@cases("dqn_loop")
def test_loop(case, execution, tmp_path, spy_on_steps):
    syncs = spy_on_steps.of_method(DQN, "sync_target")
    env = registered(lengths=case.inputs["episode_lengths"])
    run = tf2rl_ports.train(
        "dqn/cartpole",
        out=tmp_path,
        env=env,
        bindings=bindings_for("dqn", execution=execution, **case.settings),
    )
    logged = tags(run)
    assert [int(row["agent_steps"]) for row in rows(run, "evals.csv")] == [
        step for step, _ in logged["eval/Score"]
    ]
    case.check(
        {
            "update_steps": [step for step, _ in logged["agent/loss_td_error"]],
            "sync_steps": syncs,
            "mar_steps": [step for step, _ in logged["train/MAR"]],
            "mar": [value for _, value in logged["train/MAR"]],
            "eval_steps": [step for step, _ in logged["eval/Score"]],
            "last_step": run.agent_steps,
        }
    )
