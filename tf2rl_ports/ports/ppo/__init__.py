"""PPO (Schulman et al. 2017), from ppo2 of OpenAI's baselines@ea25b9e."""
