"""Data sets, each a ``Bunch`` of ``data``, a 0/1 ``target`` and ``sensitive_features``."""

from skfair_noise.datasets._acs import fetch_acs
from skfair_noise.datasets._adult import load_adult
from skfair_noise.datasets._celeba import load_celeba
from skfair_noise.datasets._compas import fetch_compas
from skfair_noise.datasets._diabetes import fetch_diabetes130
from skfair_noise.datasets._new_adult import fetch_new_adult
from skfair_noise.datasets._synthetic import make_biased_classification

__all__ = [
    "fetch_acs",
    "fetch_compas",
    "fetch_diabetes130",
    "fetch_new_adult",
    "load_adult",
    "load_celeba",
    "make_biased_classification",
]
