from types import SimpleNamespace

from gymnasium.spaces import Box

import tf2rl_ports
from tests.environments import registered
from tests.parity.cases import cases, named_weights
from tests.support import bindings_for, settings_of, tags, trainer_of
from tf2rl_ports import Transitions
from tf2rl_ports.agents.ddpg import DDPG
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.ddpg.loop import DDPGLoop
from tf2rl_ports.training.registry import get_port

SMALL = {"hidden_units": [8, 8], "batch_size": 4}


@cases("ddpg_update", "ddpg_small_gradients")
def test_update(case, execution):
    values, inputs = dict(case.settings), case.inputs
    state, action, next_state = inputs["state"], inputs["action"], inputs["next_state"]
    spaces = Spaces(Box(-9, 9, state.shape[1:]), Box(-1, 1, (values.pop("num_action"),)))
    settings = settings_of("ddpg/halfcheetah", batch_size=len(state), execution=execution, **values)
    agent, variables = get_port("ddpg").make_agent(settings, spaces, Devices()), {}
    for net in ("actor", "critic", "target_actor", "target_critic"):
        variables |= named_weights(getattr(agent, net), f"{net}/")
    case.assign(variables)
    actual = {
        "action": [agent.act(each) for each in state],
        "q": agent.critic([state, action])[:, 0],
        "q_next": agent.target_critic([next_state, agent.target_actor(next_state).numpy()])[:, 0],
    }
    batch = Transitions(state, action, inputs["reward"], next_state, settings.gamma * ~inputs["done"])
    observations, actual["loss"] = list(state), []
    for _ in range(case.updates):
        metrics = agent.update(batch)
        actual["loss"].append(metrics["loss"] + metrics["actor_loss"])
    actual["action_after"] = list(map(agent.act, observations))
    actual["q_after"] = agent.critic([state, action])[:, 0]
    case.check(actual, variables)


@cases("ddpg_ou_noise")
def test_noise(case):
    values, normal = case.settings, case.inputs["normal"]
    env = registered(action_space=Box(-1, 1, normal.shape[1:]))
    bindings = bindings_for("ou", theta=values["theta"], dt=values["dt"])
    loop = trainer_of(
        "ddpg/pendulum", bindings, env_name=env, mu=values["mu"], sigma=values["sigma"], **SMALL
    ).loop
    draws, noise = iter(normal), []
    loop.explore_rng = SimpleNamespace(standard_normal=lambda size: next(draws))
    for row in range(len(normal)):
        if row == values["reset_before"]:
            loop.begin_episode()
        loop.agent.explore(loop.player.observation, loop.explore_rng)
        noise.append(loop.agent.last_noise)
    case.check({"noise": noise})


@cases("ddpg_loop")
def test_loop(case, execution, tmp_path, spy_on_steps):
    updates = spy_on_steps.of_method(DDPG, "count_updates")
    before_random_actions = spy_on_steps.of_method(DDPGLoop, "random_action")
    env = registered(lengths=case.inputs["episode_lengths"], action_space=Box(-1, 1, (1,)))
    bindings = bindings_for("ddpg", execution=execution, **case.settings, **SMALL)
    run = tf2rl_ports.train("ddpg/pendulum", out=tmp_path, env=env, bindings=bindings)
    logged = tags(run)
    case.check(
        {
            "update_steps": updates,
            "mar_steps": [step for step, _ in logged["train/MAR"]],
            "mar": [value for _, value in logged["train/MAR"]],
            "eval_steps": [step for step, _ in logged["eval/Score"]],
            "random_action_steps": [steps + 1 for steps in before_random_actions],
            "last_step": run.agent_steps,
        }
    )
