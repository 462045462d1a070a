"""DDPG (Lillicrap et al. 2015), from Norio Kosaka's TF2_RL@c1b7f9b."""
