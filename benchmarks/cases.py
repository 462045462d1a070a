"""What the benchmark runs. Every case is measured in steady state, with exploration at its final value."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    title: str
    train: tuple[str, ...]
    """The arguments of `tf2rl-ports train`."""
    warm_up: int
    """The count at which measuring begins."""
    recorded: float
    """The rate of the peer, or of the TF1 original, on the machine where the originals were timed."""
    against_peer: bool = False
    counter: str = "agent_steps"


def _train(preset: str, *flags: str, **settings: object) -> tuple[str, ...]:
    port = preset.partition("/")[0]
    return (preset, *flags, *(f"-p={port}.{name} = {value!r}" for name, value in settings.items()))


_STEADY = {"hot_start": 100, "eval_interval": None, "num_frames": 10**9}
_GREEDY = {**_STEADY, "decay_steps": 1}
_PENDULUM = _train("ddpg/pendulum", **_STEADY)
_NATURE_DQN = _train("dqn/pong", "-p=dqn.optimizer = @adam", conv1_stride=4, fc_units=512, **_GREEDY)
_NATURE_PAAC = _train("paac/pong_corrected", n_threads=16, t_max=5, conv_filters=[32, 64, 64], fc_units=512)

CASES = {
    "dqn-cartpole": Case("DQN, CartPole, 16-16-16", _train("dqn/cartpole", **_GREEDY), 10_000, 510, True),
    "ddpg-pendulum": Case("DDPG, Pendulum, 400-300", _PENDULUM, 200, 115, True),
    "dqn-nature": Case("DQN, Pong, Nature network", _NATURE_DQN, 200, 102, True),
    "paac-nature": Case("PAAC against A2C, Pong, Nature network", _NATURE_PAAC, 400, 606, True),
    "dqn/pong": Case("dqn/pong", _train("dqn/pong", **_GREEDY), 200, 131),
    "ddpg/pendulum": Case("ddpg/pendulum", _PENDULUM, 200, 78),
    "a3c/pong": Case("a3c/pong, 16 threads", _train("a3c/pong", eval_episodes=0), 1000, 264),
    "paac/pong": Case("paac/pong, 16 environments", _train("paac/pong", eval_episodes=0), 640, 420),
    "nav_a3c/rooms": Case("nav_a3c/rooms, 4 threads", _train("nav_a3c/rooms"), 300, 122),
    "nav_dqn/rooms": Case("nav_dqn/rooms, 4 threads", _train("nav_dqn/rooms"), 300, 131),
    "mpi_pg/breakout": Case("mpi_pg/breakout, 2 ranks", _train("mpi_pg/breakout", "--workers=2"), 1, 439),
    "apex/breakout": Case(
        "apex/breakout, 2 actors (updates/s)",
        _train("apex/breakout", "--workers=2"),
        20,
        10.7,
        counter="updates",
    ),
}
