"""An update's metrics under the origin's TensorBoard tags. A subclass's further metrics keep their names."""

from tf2rl_ports.agents.dqn import DQN
from tf2rl_ports.run.run import Run

_TAGS = {"td_target": "agent/mean_td_target", "q": "agent/mean_q_t", "next_q": "agent/mean_q_tp1"}
_STOCK = {"loss", "td_loss", "td_error", *_TAGS}


def log_update(run: Run, metrics: dict[str, float], epsilon: float) -> None:
    tags = {"agent/loss_td_error": metrics.get("td_loss", metrics["loss"])}
    tags |= {tag: metrics[name] for name, tag in _TAGS.items() if name in metrics}
    if "q" in metrics and "next_q" in metrics:
        tags["agent/mean_diff_q_tp1_q_t"] = metrics["next_q"] - metrics["q"]
    tags["train/Eps"] = epsilon
    run.log(tags | _further(run, metrics))


def log_episodic_update(
    run: Run, agent: DQN, metrics: dict[str, float], reward: float, episodes: int
) -> None:
    scalars, histograms = {"loss": metrics.get("td_loss", metrics["loss"])}, {}
    if (losses := agent.latest.get("td_loss")) is not None:
        histograms["loss_hist"] = losses
    if (q := agent.latest.get("q")) is not None:
        scalars |= {"mean_q_value": q.mean(), "var_q_value": q.var(), "max_q_value": q.max()}
        histograms["q_values_hist"] = q
    for weight, gradient in zip(
        agent.model.trainable_variables, agent.latest.get("gradients", ()), strict=False
    ):
        histograms[f"{weight.path}/gradient"] = gradient
    for name, values in histograms.items():
        run.board.histogram(f"DQN_main/{name}", values, run.agent_steps)
    tags = {f"DQN_main/{name}": value for name, value in scalars.items()}
    # The origin's `episode_length` is really the number of episodes.
    run.log({**tags, "episode_reward": reward, "episode_length": episodes, **_further(run, metrics)})


def _further(run: Run, metrics: dict[str, float]) -> dict[str, float]:
    """With a subclass or a user's network, the whole loss may be more than the TD loss."""
    settings = run.config.settings
    known = _STOCK - {"loss"} if settings.agent or settings.network else _STOCK
    return {name: value for name, value in metrics.items() if name not in known}
