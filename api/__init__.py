"""Simulates the step time of JAX/XLA programs on clusters you do not have."""
