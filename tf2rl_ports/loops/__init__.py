"""The loops that play, store and call an agent: off-policy, on-policy and asynchronous."""
