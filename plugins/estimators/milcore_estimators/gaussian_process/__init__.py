"""`gaussian_process`: Gaussian process regression on one row per bag.

Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, chapters 2 and 5.
"""

from milcore_estimators.gaussian_process._estimator import GaussianProcess

__all__ = ["GaussianProcess"]
