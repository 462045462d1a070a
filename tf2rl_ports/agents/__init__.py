"""The agents of all ports, the bases for new ones, and the parts that they are built from."""

from tf2rl_ports.compute.runtime import start_tensorflow

start_tensorflow()

from tf2rl_ports.agents.actor_critic import ActorCritic
from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.agents.base import Agent
from tf2rl_ports.agents.ddpg import DDPG
from tf2rl_ports.agents.dqn import DQN
from tf2rl_ports.agents.nav_a3c import NavA3C
from tf2rl_ports.agents.nav_dqn import NavDQN
from tf2rl_ports.agents.on_policy import OnPolicyAgent
from tf2rl_ports.agents.policy_gradient import PolicyGradient, Steps
from tf2rl_ports.agents.ppo import PPO
from tf2rl_ports.agents.q_learning import QLearning
from tf2rl_ports.agents.sac import SAC
from tf2rl_ports.agents.td3 import TD3
from tf2rl_ports.rl.heads import encoded_input, policy_head
from tf2rl_ports.rl.optimizers import Adam, RMSProp, as_optimizer
from tf2rl_ports.rl.rollouts import Rollout
from tf2rl_ports.rl.weights import blend_into, copy_of

__all__ = [
    "DDPG",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "ActorCritic",
    "Adam",
    "Agent",
    "ApeX",
    "NavA3C",
    "NavDQN",
    "OnPolicyAgent",
    "PolicyGradient",
    "QLearning",
    "RMSProp",
    "Rollout",
    "Steps",
    "as_optimizer",
    "blend_into",
    "copy_of",
    "encoded_input",
    "policy_head",
]
