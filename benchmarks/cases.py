"""What the benchmark runs. Every case is measured in steady state, with exploration at its final value."""

from dataclasses import dataclass

from limits import Work, convolutional, dense


@dataclass(frozen=True)
class Case:
    title: str
    train: tuple[str, ...]
    """The arguments of `tf2rl-ports train`."""
    warm_up: int
    """The count at which measuring begins."""
    work: Work | None = None
    peers: tuple[str, ...] = ()
    """The libraries that `peer.py` can set to the same work."""
    counter: str = "agent_steps"
    least_seconds: float = 0.0
    """For a case whose counter moves in large steps."""


def _train(preset: str, *flags: str, **settings: object) -> tuple[str, ...]:
    port = preset.partition("/")[0]
    return (preset, *flags, *(f"-p={port}.{name} = {value!r}" for name, value in settings.items()))


def _nature_dqn(game: str) -> Case:
    train = _train(
        "dqn/pong", f"--env={game}", "-p=dqn.optimizer = @adam", conv1_stride=4, fc_units=512, **_GREEDY
    )
    work = Work(_NATURE.forward + 32 / 4 * (_NATURE.forward + _NATURE.gradient), game)
    return Case(f"DQN, {game}, Nature network", train, 400, work, ("sb3",))


def _spinning_up(port: str, operations: float) -> Case:
    train = _train(f"{port}/halfcheetah", start_steps=100, **_STEADY)
    return Case(f"{port.upper()}, HalfCheetah", train, 400, Work(100 * operations), ("sb3", "sbx"))


_STEADY = {"hot_start": 100, "eval_interval": None, "num_frames": 10**9}
_GREEDY = {**_STEADY, "decay_steps": 1}
_NATURE, _SMALL = convolutional([32, 64, 64], 512), convolutional([16, 32], 256)
_TINY, _WIDE, _DUELING = dense(4, 16, 16, 16, 2), dense(3, 400, 300, 1), convolutional([32, 64, 64], 1024)
_PPO, _256, _64 = dense(17, 64, 64, 6), dense(23, 256, 256, 1), dense(4, 64, 64, 2)
_PPO_CARTPOLE = Work(2 * _64.forward + 4 * 2 * _64.gradient)

CASES = {
    "dqn-cartpole": Case(
        "DQN, CartPole, 16-16-16",
        _train("dqn/cartpole", **_GREEDY),
        10_000,
        Work(_TINY.forward + 32 * (_TINY.forward + _TINY.gradient)),
        ("sb3", "sbx"),
    ),
    "ddpg-pendulum": Case(
        "DDPG, Pendulum, 400-300",
        _train("ddpg/pendulum", **_STEADY),
        200,
        # Two targets, two gradients, and the critic forwards and back for the actor's.
        Work(200 * (4 * _WIDE.forward + 2 * _WIDE.gradient)),
        ("sb3", "sbx"),
    ),
    "ppo-halfcheetah": Case(
        "PPO, HalfCheetah",
        _train("ppo/halfcheetah"),
        4096,
        Work(2 * _PPO.forward + 10 * 2 * _PPO.gradient),
        ("sb3", "sbx"),
        least_seconds=8,
    ),
    # Forwards: the actor, two targets, and two critics for the actor's gradient, which also go back.
    "sac-halfcheetah": _spinning_up("sac", 7 * _256.forward + 3 * _256.gradient),
    "td3-halfcheetah": _spinning_up("td3", 4 * _256.forward + 2.5 * _256.gradient),
    "ppo-tensor": Case(
        "PPO, compiled CartPole",
        _train("ppo/cartpole_tensor", total_steps=10**9),
        50_000,
        _PPO_CARTPOLE,
        ("rejax",),
    ),
    "ppo-cartpole": Case(
        "PPO, gymnasium's CartPole",
        _train("ppo/cartpole_tensor", "--env=CartPole-v1", total_steps=10**9),
        10_000,
        _PPO_CARTPOLE,
        ("sb3",),
    ),
    "dqn-nature": _nature_dqn("Pong"),
    "dqn-seaquest": _nature_dqn("Seaquest"),
    "paac-nature": Case(
        "PAAC against A2C, Pong, Nature network",
        _train(
            "paac/pong_corrected",
            n_threads=16,
            t_max=5,
            conv_filters=[32, 64, 64],
            fc_units=512,
            eval_episodes=0,
        ),
        400,
        Work(_NATURE.forward / 5 + _NATURE.gradient, "Pong"),
        ("sb3",),
    ),
    "a3c/pong_corrected": Case(
        "a3c/pong_corrected, 16 threads",
        _train("a3c/pong_corrected", eval_episodes=0),
        1000,
        Work(_SMALL.forward / 5 + _SMALL.gradient, "Pong"),
    ),
    "paac/pong_corrected": Case(
        "paac/pong_corrected",
        _train("paac/pong_corrected", eval_episodes=0),
        1600,
        Work(_SMALL.forward / 5 + _SMALL.gradient, "Pong"),
    ),
    "apex/breakout_corrected": Case(
        "apex/breakout_corrected, 2 actors",
        _train("apex/breakout_corrected", "--workers=2", warmup_batches=40),
        4500,
        Work(_DUELING.forward + 4 * (2 * _DUELING.forward + _DUELING.gradient), "Breakout"),
        least_seconds=12,
    ),
    "paac-tensor": Case(
        "paac/cartpole, compiled CartPole",
        _train("paac/cartpole", "--env=Tensor/CartPole-v1", T_max=10**9, eval_episodes=0),
        10_000,
    ),
    "dqn/pong": Case("dqn/pong", _train("dqn/pong", **_GREEDY), 200),
    "a3c/pong": Case("a3c/pong, 16 threads", _train("a3c/pong", eval_episodes=0), 1000),
    "paac/pong": Case("paac/pong, 16 environments", _train("paac/pong", eval_episodes=0), 640),
    "nav_a3c/rooms": Case("nav_a3c/rooms, 4 threads", _train("nav_a3c/rooms"), 300),
    "nav_dqn/rooms": Case("nav_dqn/rooms, 4 threads", _train("nav_dqn/rooms"), 300),
    "mpi_pg/breakout": Case("mpi_pg/breakout, 2 ranks", _train("mpi_pg/breakout", "--workers=2"), 1),
    "apex/breakout": Case(
        "apex/breakout, 2 actors (updates/s)", _train("apex/breakout", "--workers=2"), 20, counter="updates"
    ),
}
