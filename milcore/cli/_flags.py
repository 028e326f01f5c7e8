"""Format the options that messages refer to as command-line flags."""

import shlex
from collections.abc import Mapping

from milcore.cli._arguments import EstimatorArguments
from milcore.utils import Option
from milcore.workflows.options import ParameterOption

# The flags that differ from the name of the Python parameter.
_FLAG_BY_PARAMETER = {
    "candidates": "candidate",
    "fit_intercept": "intercept",
    "n_components": "components",
    "pos_label": "positive",
    "random_state": "seed",
    "solver_options": "solver-option",
}
# The estimator parameters that are not passed with --set.
PARAMETERS_WITH_FLAGS = {"pos_label", *vars(EstimatorArguments())} - {"assignments"}


def format_option(option: Option) -> str:
    """Return an option that a message refers to, as it is typed on the command line."""
    if isinstance(option, ParameterOption) and option.name not in PARAMETERS_WITH_FLAGS:
        return f"--set {option.name}"
    name = _FLAG_BY_PARAMETER.get(option.name, option.name).replace("_", "-")
    value = option.value
    if option.placeholder:
        return f"--{name} {option.placeholder}"
    if value is None or value is True:
        return f"--{name}"
    if value is False:
        return "--grades" if name == "ranks" else f"--no-{name}"
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"--{name} {shlex.quote(str(item))}" for item in items)
