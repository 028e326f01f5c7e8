"""`attention`: an ensemble of gated-attention networks, on PyTorch.

Ilse, Tomczak and Welling, "Attention-based deep multiple instance learning", ICML 2018.
"""

from milcore_estimators.attention.estimator import AttentionEnsemble

__all__ = ["AttentionEnsemble"]
