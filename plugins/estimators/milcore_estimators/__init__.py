"""The built-in estimators of bags that do not learn through a reduction."""

from milcore.core import hookimpl


@hookimpl
def register_estimators() -> dict[str, str]:
    # Import paths defer the import of scikit-learn until an estimator is used.
    return {
        "attention": "milcore_estimators.attention:AttentionEnsemble",
        "bag_means": "milcore_estimators.bag_means:BagMeans",
        "extra_trees": "milcore_estimators.extra_trees:ExtraTrees",
        "gaussian_process": "milcore_estimators.gaussian_process:GaussianProcess",
    }
