"""Reads the state that releases 0.1 and 0.2 put in a checkpoint, whose keys differed from port to port."""

from typing import Any

import numpy as np

from tf2rl_ports.agents.holdings import without_weights
from tf2rl_ports.state import State

_AGENT_KEYS = ("agent", "slots", "optimizer")
_ATTRIBUTES = {"updates": "updates", "steps": "agent_steps", "previous_action": "previous_action"}


def upgraded(state: State, loop: Any) -> State:
    """Today's keys. The loop's own stay as they were, and one that was not stored has the value of a new loop."""
    if "loop" in state:
        return state
    new, schedule = loop.state(), loop.schedule
    if state.get("agents"):
        # Navigation's, for a subclass. Its workers held copies of the variables that they now share.
        shared, *own = state["agents"]
        pairs = zip(state["workers"], own, strict=True)
        workers = [{**worker, "agent": {**agent, "added": {}}} for worker, agent in pairs]
        state = {**state, "agent_rest": shared, "workers": workers}
    agent = upgraded_agent(stored_agent(state), loop.agent)
    if "noise" in state:
        agent["attributes"]["last_noise"] = {"array": state["noise"]}
    if "evaluation_due" in state:
        last_eval_step = schedule.last_eval_step - state["evaluation_due"] * (schedule.interval or 0)
    elif "evaluations" in state:
        last_eval_step = state.get("settled", (state["evaluations"] - 1) * schedule.interval)
    else:
        last_eval_step = state.get("evaluated_at", 0)
    if "workers" in state:
        pairs = zip(state["workers"], loop.workers, strict=True)
        state = {**state, "workers": [_worker(*pair) for pair in pairs]}
    of_loop = {**new, **_collector(state, loop.agent)}
    return {"loop": of_loop, "agent": agent, "last_eval_step": last_eval_step}


def stored_agent(state: State) -> State:
    """The agent's part of any trainer's state, without the model's weights; empty if it has none."""
    if "loop" in state:
        return state["agent"]
    variables = [
        {"training_variables": state[key]} for key in _AGENT_KEYS if isinstance(state.get(key), list)
    ]
    return {**state.get("agent_rest", {}), **variables[0]} if variables else {}


def upgraded_agent(old: State, agent: Any) -> State:
    """What a subclass added to `state` keeps its key."""
    for name, generator in old.get("generators", {}).items():
        getattr(agent, name).bit_generator.state = generator
    new = {**agent.state(), **old}
    new["attributes"] |= {name: old[key] for key, name in _ATTRIBUTES.items() if key in old}
    return new


def _worker(old: State, worker: Any) -> State:
    agent = upgraded_agent(old.get("agent", {}), worker.agent)
    if "target_network" in old:
        agent["added"] = {**agent["added"], "target": old["target_network"]}
    return {**_collector(old, worker.agent), "players": [old["player"]], "agent": without_weights(agent)}


def _collector(old: State, agent: Any) -> State:
    """The steps of a rollout that a signal cut short lack the policy's parameters, which nothing read then."""
    if "pending" not in old:
        return old
    steps, *rest = old["pending"]
    parameters = np.zeros((len(steps[0][0]), agent.model.outputs[0].shape[-1]), np.float32)
    return {**old, "pending": [[(*step, parameters) for step in steps], *rest]}
