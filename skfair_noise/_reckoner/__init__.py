"""Reckoner: fairness without sensitive attributes."""

from skfair_noise._reckoner.estimator import Reckoner

__all__ = ["Reckoner"]
