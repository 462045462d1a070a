"""DQN (Mnih et al. 2015), from Norio Kosaka's TF2_RL@c1b7f9b and, for the episodic variant, TF_RL@9e2f399."""
