"""Learning from weak labels, by reduction to multiple-instance learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names are imported on first use, so that `import milcore` does not import scikit-learn.
_MODULE_BY_PUBLIC_NAME = {
    "BagEstimator": "estimators.bag_estimator",
    "Bags": "data.bags",
    "CalibratedClassifier": "evaluation.calibrated",
    "ComplementaryClassifier": "estimators.complementary",
    "GraphMILClassifier": "estimators.graph",
    "InstanceTransformer": "estimators.instance_transformer",
    "Learner": "estimators.learner",
    "MILClassifier": "estimators.mil",
    "MILClassifierCV": "tuning.estimators",
    "LearnerCV": "tuning.estimators",
    "MILOrdinalClassifierCV": "tuning.estimators",
    "MILRegressorCV": "tuning.estimators",
    "MILSurvivalCV": "tuning.estimators",
    "MILOrdinalClassifier": "estimators.ordinal",
    "MILRegressor": "estimators.regressor",
    "MILSurvival": "estimators.survival",
    "ProportionClassifier": "estimators.proportions",
    "ScaledModel": "estimators.scaled",
    "MulticlassClassifier": "estimators.multiclass",
    "MultilabelClassifier": "estimators.multilabel",
    "MultitaskClassifier": "estimators.multitask",
    "Top1Ranker": "estimators.ranker",
    "InputError": "utils",
    "MilcoreError": "utils",
    "MilcoreWarning": "utils",
    "get_estimator": "core",
    "load": "persistence.files",
    "problems": "core",
    "solvers": "core",
}
_PUBLIC_SUBPACKAGES = (
    "bounds",
    "core",
    "datasets",
    "evaluation",
    "io",
    "plots",
    "testing",
    "workflows",
)

__all__ = list(_MODULE_BY_PUBLIC_NAME)

if TYPE_CHECKING:
    from milcore.core import get_estimator as get_estimator
    from milcore.core import problems as problems
    from milcore.core import solvers as solvers
    from milcore.data.bags import Bags as Bags
    from milcore.estimators.bag_estimator import BagEstimator as BagEstimator
    from milcore.estimators.complementary import ComplementaryClassifier as ComplementaryClassifier
    from milcore.estimators.graph import GraphMILClassifier as GraphMILClassifier
    from milcore.estimators.instance_transformer import InstanceTransformer as InstanceTransformer
    from milcore.estimators.learner import Learner as Learner
    from milcore.estimators.mil import MILClassifier as MILClassifier
    from milcore.estimators.multiclass import MulticlassClassifier as MulticlassClassifier
    from milcore.estimators.multilabel import MultilabelClassifier as MultilabelClassifier
    from milcore.estimators.multitask import MultitaskClassifier as MultitaskClassifier
    from milcore.estimators.ordinal import MILOrdinalClassifier as MILOrdinalClassifier
    from milcore.estimators.proportions import ProportionClassifier as ProportionClassifier
    from milcore.estimators.ranker import Top1Ranker as Top1Ranker
    from milcore.estimators.regressor import MILRegressor as MILRegressor
    from milcore.estimators.scaled import ScaledModel as ScaledModel
    from milcore.estimators.survival import MILSurvival as MILSurvival
    from milcore.evaluation.calibrated import CalibratedClassifier as CalibratedClassifier
    from milcore.persistence.files import load as load
    from milcore.tuning.estimators import LearnerCV as LearnerCV
    from milcore.tuning.estimators import MILClassifierCV as MILClassifierCV
    from milcore.tuning.estimators import MILOrdinalClassifierCV as MILOrdinalClassifierCV
    from milcore.tuning.estimators import MILRegressorCV as MILRegressorCV
    from milcore.tuning.estimators import MILSurvivalCV as MILSurvivalCV
    from milcore.utils import InputError as InputError
    from milcore.utils import MilcoreError as MilcoreError
    from milcore.utils import MilcoreWarning as MilcoreWarning


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_SUBPACKAGES:
        return import_module(f"milcore.{name}")
    if name in _MODULE_BY_PUBLIC_NAME:
        return getattr(import_module(f"milcore.{_MODULE_BY_PUBLIC_NAME[name]}"), name)
    raise AttributeError(f"module 'milcore' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_MODULE_BY_PUBLIC_NAME, *_PUBLIC_SUBPACKAGES, "__version__"])
