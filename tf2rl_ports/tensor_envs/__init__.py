"""Environments written in TensorFlow, which compile together with the agent."""
