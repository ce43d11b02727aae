"""FlowFair: fairness from noisy or partly missing groups and noisy labels."""

from skfair_noise._flowfair.estimator import FlowFair

__all__ = ["FlowFair"]
