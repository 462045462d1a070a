"""The agents of all ports, to subclass or to build by hand, and TF1's optimizers for them."""

from tf2rl_ports.compute.runtime import start_tensorflow

start_tensorflow()

from tf2rl_ports.ports.actor_critic.agent import ActorCritic
from tf2rl_ports.ports.actor_critic.rollout import Rollout
from tf2rl_ports.ports.apex.agent import ApeX
from tf2rl_ports.ports.ddpg.agent import DDPG
from tf2rl_ports.ports.dqn.agent import DQN
from tf2rl_ports.ports.mpi_pg.agent import PolicyGradient
from tf2rl_ports.ports.mpi_pg.batches import Steps
from tf2rl_ports.ports.navigation.a3c.agent import NavA3C
from tf2rl_ports.ports.navigation.dqn.agent import NavDQN
from tf2rl_ports.rl.optimizers import Adam, RMSProp, as_optimizer
from tf2rl_ports.rl.weights import blend_into, copy_of
from tf2rl_ports.training.agent import Agent

__all__ = [
    "DDPG",
    "DQN",
    "ActorCritic",
    "Adam",
    "Agent",
    "ApeX",
    "NavA3C",
    "NavDQN",
    "PolicyGradient",
    "RMSProp",
    "Rollout",
    "Steps",
    "as_optimizer",
    "blend_into",
    "copy_of",
]
