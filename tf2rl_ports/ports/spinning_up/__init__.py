"""SAC (Haarnoja et al. 2018) and TD3 (Fujimoto et al. 2018), from the TF1 programs of OpenAI's spinningup@038665d."""
