"""The plugin system, the plugin interfaces, and the one problem that every other is reduced to.

    data --alpha--> MILProblem --solver--> Solution --beta--> model

Problems do not import solvers, solvers do not import problems, and the core imports neither.

| Modules, in reading order | Content |
| --- | --- |
| `sample`, `instances`, `reduction` | The input and the interface of a problem plugin |
| `problem`, `losses`, `poolings` | `MILProblem` and its functions |
| `solver`, `dispatch`, `canonicalization` | The interface of a solver plugin, and dispatch |
| `label_kind`, `predictions`, `output_decoder`, `target_evaluation` | Target type plugins |
| `hookspecs`, `discovery`, `registry`, `estimator_registry`, `builtin_plugins` | Plugin lookup |

The errors and segment operations that plugins commonly need are exported here too. They are defined
in `milcore.utils` and `milcore.linalg`.
"""

from milcore.core.builtin_plugins import LOGMEANEXP, LogMeanExp, TopK
from milcore.core.canonicalization import ConvexForm, outline
from milcore.core.discovery import Plugin, get_registered, load_plugins
from milcore.core.dispatch import list_compatible_solvers, make_distinct_problems, solve, solve_many
from milcore.core.estimator_registry import find_estimator_name, get_estimator, get_estimator_class
from milcore.core.hookspecs import hookimpl
from milcore.core.instances import Instances, embed
from milcore.core.label_kind import (
    LabelKind,
    LabelSettings,
    RawTargets,
)
from milcore.core.losses import HINGE, LINEAR, LOGISTIC, SQUARED_HINGE, Loss
from milcore.core.output_decoder import OutputDecoder, compute_class_probabilities
from milcore.core.poolings import MAX, MEAN, SOFTMAX, Pooling, PoolingFamily
from milcore.core.predictions import LabeledPredictions, Predictions
from milcore.core.problem import Links, MILProblem
from milcore.core.reduction import FREE, Reduction
from milcore.core.reduction_protocol import ReductionProtocol
from milcore.core.registry import get_problem, get_solver, get_solver_by_role, problems, solvers
from milcore.core.sample import Extra, Sample, Target
from milcore.core.solver import (
    ConvexSolver,
    Settings,
    Solution,
    Solver,
    Status,
    Variant,
    find_unsupported_reason,
)
from milcore.core.target_evaluation import BaselineTargets, TargetFormatter, TargetMetrics
from milcore.linalg import gather, offsets_of, spread
from milcore.utils import InputError, PluginError, SolverError, TooLargeError

__all__ = [
    "FREE",
    "HINGE",
    "LINEAR",
    "LOGISTIC",
    "LOGMEANEXP",
    "MAX",
    "MEAN",
    "SOFTMAX",
    "SQUARED_HINGE",
    "BaselineTargets",
    "ConvexForm",
    "ConvexSolver",
    "Extra",
    "InputError",
    "Instances",
    "LabelKind",
    "LabelSettings",
    "LabeledPredictions",
    "Links",
    "LogMeanExp",
    "Loss",
    "MILProblem",
    "OutputDecoder",
    "Plugin",
    "PluginError",
    "Pooling",
    "PoolingFamily",
    "Predictions",
    "RawTargets",
    "Reduction",
    "ReductionProtocol",
    "Sample",
    "Settings",
    "Solution",
    "Solver",
    "SolverError",
    "Status",
    "Target",
    "TargetFormatter",
    "TargetMetrics",
    "TooLargeError",
    "TopK",
    "Variant",
    "compute_class_probabilities",
    "embed",
    "find_estimator_name",
    "find_unsupported_reason",
    "gather",
    "get_estimator",
    "get_estimator_class",
    "get_problem",
    "get_registered",
    "get_solver",
    "get_solver_by_role",
    "hookimpl",
    "list_compatible_solvers",
    "load_plugins",
    "make_distinct_problems",
    "offsets_of",
    "outline",
    "problems",
    "solve",
    "solve_many",
    "solvers",
    "spread",
]
