"""The check for informative missingness, and the propensity of a group to be recorded."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import chdtrc
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

_SIGNIFICANCE_LEVEL = 0.01
# Only the largest groups' posteriors are covariates, so that the test keeps its power.
_MAX_GROUP_COVARIATES = 10
# No row of known group gets over this many times the mean inverse probability weight.
_MAX_RELATIVE_WEIGHT = 20


@dataclass(frozen=True)
class MissingnessModel:
    """A regression of whether a row's group is recorded on its label and out-of-fold posteriors.

    Decisions are a function of the posteriors. So a dependence on X that the posteriors do not
    reflect leaves the rates unbiased, and need not be tested.

    Attributes
    ----------
    is_known, labels, risks, weights : ndarray of shape (n_rows,)
    group_posteriors : ndarray of shape (n_rows, n_groups)
    """

    is_known: np.ndarray
    labels: np.ndarray
    risks: np.ndarray
    group_posteriors: np.ndarray
    weights: np.ndarray

    def is_informative(self, clusters: np.ndarray, row_weights: np.ndarray | None = None) -> bool:
        """Return whether a cluster-robust score test rejects missingness completely at random.

        Given the inverse probability ``row_weights`` of declared rates, it tests those rates: the
        weights must have the same mean for any covariates.
        """
        covariates = self._center(self._build_covariates())
        residuals = self.weights * self._center(
            self.is_known if row_weights is None else row_weights
        )
        scores = sparse.csr_array((residuals, (clusters, np.arange(len(clusters))))) @ covariates
        # The statistic is the explained sum of squares when 1 is regressed on the clusters' scores.
        slopes, _, rank, _ = np.linalg.lstsq(scores, np.ones(len(scores)), rcond=1e-6)
        return bool(chdtrc(rank, scores.sum(axis=0) @ slopes) < _SIGNIFICANCE_LEVEL)

    def is_explained_by_group(self) -> bool:
        """Return whether the group posteriors predict missingness better than label and risk do."""
        root_weights = np.sqrt(self.weights)
        target = root_weights * self._center(self.is_known)
        explained = []
        for covariates in (self._get_group_covariates(), self._get_label_covariates()):
            design = root_weights[:, None] * self._center(covariates)
            explained.append(target @ design @ np.linalg.lstsq(design, target)[0])
        return bool(explained[0] > explained[1])

    def estimate_propensities(self) -> np.ndarray:
        """Return each row's probability of having a recorded group."""
        covariates = scale(self._build_covariates())
        model = LogisticRegression(solver="newton-cholesky")
        model.fit(covariates, self.is_known, self.weights * len(self.weights))
        floor = self.weights @ self.is_known / _MAX_RELATIVE_WEIGHT
        return model.predict_proba(covariates)[:, 1].clip(min=floor)

    def _build_covariates(self) -> np.ndarray:
        groups = self._get_group_covariates()
        interactions = groups * self.risks[:, None], groups * self.labels[:, None]
        return np.hstack([self._get_label_covariates(), groups, *interactions])

    def _get_label_covariates(self) -> np.ndarray:
        return np.column_stack([self.labels, self.risks, self.risks**2, self.labels * self.risks])

    def _get_group_covariates(self) -> np.ndarray:
        # The posteriors sum to one, so the largest group's is redundant.
        order = np.argsort(-self.weights @ self.group_posteriors)
        return self.group_posteriors[:, order[1 : 1 + _MAX_GROUP_COVARIATES]]

    def _center(self, values: np.ndarray) -> np.ndarray:
        return values - self.weights @ values
