"""A model file records the package of each plugin, and rejects a substitute of the same name."""

import shutil

import numpy as np
import pytest

import milcore
from milcore.core import load_plugins
from milcore.utils import PluginError

PLUGIN_SOURCE = """
from dataclasses import dataclass, replace
from milcore.core import LOGISTIC, LabelKind, PoolingFamily, TopK, hookimpl
from milcore_problems.mil import MIL

@dataclass(frozen=True, eq=False)
class CustomKind(LabelKind):
    name = "custom_kind"
    max_count: int = 1

class CustomProblem(MIL):
    name = "custom_problem"
    target = "custom_kind"

class Best(TopK):
    def __init__(self):
        super().__init__(2)
        object.__setattr__(self, "name", "best2")

register_problems = hookimpl(lambda: [CustomProblem])
register_label_kinds = hookimpl(lambda: [CustomKind])
register_losses = hookimpl(lambda: [replace(LOGISTIC, name="soft")])
register_poolings = hookimpl(lambda: [PoolingFamily("bestK", {"best2": Best()}.get)])
register_kernels = hookimpl(lambda: {"dot": lambda A, B: A @ B.T})
"""


@pytest.mark.parametrize(
    ("parameter", "name"),
    [("problem", "custom_problem"), ("loss", "soft"), ("pooling", "best2"), ("kernel", "dot")],
)
def test_load_rejects_missing_or_replaced_plugin(
    parameter, name, install_plugin, make_bags, tmp_path
):
    bags, y = make_bags(12)
    path = tmp_path / "model"
    original_metadata = install_plugin("zeta", PLUGIN_SOURCE)
    model = milcore.ScaledModel(milcore.Learner(**{parameter: name})).fit(bags, y)
    model.save(path)
    np.testing.assert_array_equal(milcore.load(path).predict(bags), model.predict(bags))

    message_prefix = f"needs the {parameter} '{name}' from the package zeta, which "
    conflicting_metadata = install_plugin("alpha", PLUGIN_SOURCE)
    with pytest.raises(PluginError, match=message_prefix + "failed to load.*alpha has a different"):
        milcore.load(path)
    for directory in (original_metadata, conflicting_metadata):
        shutil.rmtree(directory)
    load_plugins.cache_clear()
    with pytest.raises(PluginError, match=message_prefix + "is not installed$"):
        milcore.load(path)
