"""Feature scaling, covariate encoding, feature maps and bag statistics."""

from milcore.preprocessing.covariates import CovariateEncoder
from milcore.preprocessing.scaling import compute_mean_and_scale, scale_features

__all__ = ["CovariateEncoder", "compute_mean_and_scale", "scale_features"]
