import ast
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

import milcore
from milcore.core import HINGE, LINEAR, MAX, SOFTMAX, Reduction, embed
from milcore.linalg import ArrayPoints, gather, segment_argmax
from milcore.metrics import compute_concordance
from milcore.testing import check_reduction, reduction_checks
from milcore.utils import InputError

PROBLEMS = milcore.problems()
MIL = PROBLEMS["mil"]
GRAPH_MIL = PROBLEMS["graph_mil"]
MULTICLASS = PROBLEMS["multiclass"]
TOP1 = PROBLEMS["top1"]
MIML = PROBLEMS["miml"]
ORDINAL = PROBLEMS["ordinal"]


class Binary(Reduction):
    name = "binary"
    binary = True

    def __init__(self, loss="hinge", pooling=None):
        if pooling is not None:
            raise InputError("pooling must be None")
        super().__init__(loss)

    def original_loss(self, sample, h):
        return self.loss((2 * sample.y - 1) * sample.points.scores(h)[:, 0])

    def alpha(self, sample):
        return self.build(sample, embed(sample.rows), sizes=1, labels=2 * sample.y - 1)


class Cox(Reduction):
    """Breslow's partial likelihood, whose risk sets couple the examples."""

    name = "cox"
    target = "survival"
    takes_bags = True
    independent = False
    default_loss = "linear"
    default_pooling = SOFTMAX

    def __init__(self, loss=None, pooling=None):
        super().__init__(loss, pooling)
        if self.loss != LINEAR or self.pooling != SOFTMAX:
            raise InputError("loss must be 'linear', and pooling must be 'softmax'")

    def get_risk_sets(self, sample):
        return sample.y[:, 1] >= sample.y[:, 1:]

    def original_loss(self, sample, h):
        scores = SOFTMAX(sample.points.scores(h)[:, 0], sample.offsets)
        log_normalizers = logsumexp(np.where(self.get_risk_sets(sample), scores, -np.inf), axis=1)
        return sample.y[:, 0] * (log_normalizers - scores)

    def alpha(self, sample):
        events = np.flatnonzero(sample.y[:, 0])
        risk_sets = self.get_risk_sets(sample)[events]
        rows, _ = gather(sample.offsets, np.nonzero(risk_sets)[1])
        sizes = risk_sets @ sample.sizes
        normalizers = self.build(sample, embed(rows), sizes=sizes, labels=-1, owners=events)
        return self.pool_examples(sample, labels=1, owners=events) + normalizers


class CustomTargetCox(Cox):
    """Cox regression with a custom target type and a custom accuracy."""

    target = "any"

    def example(self, sample, rng):
        return replace(sample, y=np.c_[rng.random(len(sample)) < 0.7, rng.random(len(sample))])

    def accuracy(self, sample, predicted):
        return compute_concordance(*sample.y.T, predicted, sample.weights)


class Interval(Reduction):
    """Predicts a number between the two columns of y. This target type has no accuracy."""

    name = "interval"
    target = "any"
    takes_bags = True

    def original_loss(self, sample, h):
        scores = self.pooling(sample.points.scores(h)[:, 0], sample.offsets)
        return self.loss(1 + scores - sample.y[:, 0]) + self.loss(1 + sample.y[:, 1] - scores)

    def alpha(self, sample):
        signs, owners = np.meshgrid([1, -1], np.arange(len(sample)))
        return self.pool_examples(sample, labels=signs, owners=owners, shifts=signs - sample.y)

    def example(self, sample, rng):
        return replace(sample, y=rng.normal(size=(len(sample), 1)) + np.array([0, 0.3]))


class RowByIndex(Reduction):
    """Uses one row of each bag. The extra "selector" is its index within the bag."""

    name = "selected_row"
    takes_bags = True
    binary = True
    extras = ("selector",)

    def select_rows(self, sample):
        return sample.offsets[:-1] + sample.extras["selector"]

    def decision(self, sample, h):
        return sample.points.scores(h)[self.select_rows(sample)]

    def original_loss(self, sample, h):
        return self.loss((2 * sample.y - 1) * self.decision(sample, h)[:, 0])

    def alpha(self, sample):
        instances = embed(self.select_rows(sample))
        return self.build(sample, instances, sizes=1, labels=2 * sample.y - 1, pooling=MAX)

    def example(self, sample, rng):
        return replace(sample, extras={"selector": rng.integers(sample.sizes)})


class RowByRaggedExtra(RowByIndex):
    """The extra "selector" has one array per bag, whose maximum selects the row."""

    def select_rows(self, sample):
        return sample.offsets[:-1] + [values.argmax() for values in sample.extras["selector"]]

    def example(self, sample, rng):
        selector = np.fromiter((rng.random(size) for size in sample.sizes), object)
        return replace(sample, extras={"selector": selector})


class RowByInstanceExtra(RowByIndex):
    """The extra "selector" has one value per instance, whose maximum selects the row."""

    extras = ()
    instance_extras = ("selector",)

    def select_rows(self, sample):
        return segment_argmax(sample.instance_extras["selector"], sample.offsets)

    def example(self, sample, rng):
        return replace(sample, instance_extras={"selector": rng.random(sample.offsets[-1])})


class FirstRow(RowByIndex):
    """Depends on the order of the rows, without declaring `ordered_rows`."""

    def select_rows(self, sample):
        return sample.offsets[:-1]


def make_subclass(base=Binary, **overrides):
    return type("Subclass", (base,), overrides)


def transform_output(base, method_name, transform):
    """Return a subclass of `base` that applies `transform` to the result of one method."""
    method = getattr(base, method_name)
    return make_subclass(base, **{method_name: lambda *arguments: transform(method(*arguments))})


def override_problem(base, **fields):
    """Return a subclass of `base` that replaces `fields` in the result of `alpha`."""
    return transform_output(base, "alpha", lambda problem: replace(problem, **fields))


def scale_losses(compute_factors):
    """Return a reduction that scales both the original and the reduced loss of each example."""

    def alpha(self, sample):
        return replace(Binary.alpha(self, sample), weights=compute_factors(sample))

    def original_loss(self, sample, h):
        return compute_factors(sample) * Binary.original_loss(self, sample, h)

    return make_subclass(alpha=alpha, original_loss=original_loss)


def access_rows_directly(multiply):
    """Return a reduction whose `original_loss` uses `points.X` and not `points.scores`."""

    def original_loss(self, sample, h):
        scores = multiply(sample.points.X, h[0, :-1]) + sample.points.constant * h[0, -1]
        return self.loss((2 * sample.y - 1) * scores)

    return make_subclass(original_loss=original_loss)


def build_with_flipped_labels(self, sample):
    return self.build(sample, embed(sample.rows), sizes=1, labels=1 - 2 * sample.y)


def build_with_new_points(self, sample):
    return Binary.alpha(self, replace(sample, points=ArrayPoints(sample.points.X)))


def build_and_modify_targets(self, sample):
    problem = Binary.alpha(self, sample)
    sample.y[:] = 2 * sample.y - 1
    return problem


def compute_loss_with_alpha(self, sample, h):
    return self.alpha(sample).compute_example_losses(h)


def reject_all_options(self, loss, pooling):
    raise InputError("no configuration is supported")


def predict_lowest_class(self, sample, h):
    return self.decision(sample, h).argmin(axis=1)


def compute_unweighted_accuracy(self, sample, predicted):
    return float(np.mean(sample.y == predicted))


# Maps the name of each invariant to reduction classes that violate it.
FAULTY_REDUCTIONS = {
    "loss_identity": [
        make_subclass(alpha=build_with_flipped_labels),
        override_problem(Binary, f1=HINGE),
        override_problem(MIL, pooling=MAX),
        make_subclass(original_loss=lambda self, sample, h: np.full(len(sample), np.nan)),
    ],
    "link_identity": [make_subclass(GRAPH_MIL, link_loss=lambda self, sample, h: 0.0)],
    "declaration_is_complete": [
        make_subclass(name=None),
        make_subclass(target="classes"),
        make_subclass(extras="task"),
        make_subclass(example=lambda self, sample, rng: replace(sample, extras={"a": sample.y})),
        make_subclass(__init__=reject_all_options),
    ],
    "alpha_returns_valid_problem": [
        make_subclass(alpha=build_with_new_points),
        override_problem(GRAPH_MIL, pooling=SOFTMAX),
    ],
    "sample_is_left_unchanged": [make_subclass(alpha=build_and_modify_targets)],
    "beta_is_linear_in_blocks": [make_subclass(beta=lambda self, W: W + 1)],
    "beta_inverse_is_right_inverse": [make_subclass(beta=lambda self, W: 2 * W)],
    "original_loss_does_not_call_alpha": [make_subclass(original_loss=compute_loss_with_alpha)],
    "sparse_dense_equivalence": [access_rows_directly(lambda X, w: np.einsum("ij,j", X, w))],
    "linear_kernel_equivalence": [access_rows_directly(lambda X, w: X @ w)],
    "predict_ignores_targets": [make_subclass(predict=lambda self, sample, h: sample.y)],
    "predictions_are_in_target_range": [
        transform_output(MULTICLASS, "predict", lambda y: y + 1),
        transform_output(Binary, "predict", lambda y: 2 * y - 1),
        transform_output(TOP1, "predict", lambda y: y + 1),
    ],
    "predictions_agree_with_loss": [
        make_subclass(MULTICLASS, predict=predict_lowest_class),
        make_subclass(PROBLEMS["complementary"], predict=predict_lowest_class),
        *(
            transform_output(PROBLEMS[name], "predict", lambda y: 1 - y)
            for name in ("mil", "miml", "regression", "survival", "proportions")
        ),
        transform_output(Cox, "predict", np.negative),
        transform_output(Interval, "predict", np.negative),
        transform_output(CustomTargetCox, "predict", np.negative),
        transform_output(ORDINAL, "predict", lambda y: y.max() - y),
        transform_output(MULTICLASS, "predict", lambda y: (y + 1) % (y.max() + 1)),
        transform_output(MIML, "predict", np.fliplr),
        transform_output(MIL, "accuracy", lambda accuracy: 1 - accuracy),
    ],
    "loss_is_negative_log_likelihood": [
        make_subclass(MULTICLASS, likelihood_pooling=MAX),
        make_subclass(TOP1, likelihood_pooling=MAX),
        make_subclass(PROBLEMS["multilabel"], likelihood_pooling=MAX),
        transform_output(MIL, "probabilities", np.fliplr),
    ],
    "example_order_invariance": [
        transform_output(MIL, "predict", np.flipud),
        make_subclass(Cox, get_risk_sets=lambda self, sample: np.tri(len(sample)) > 0),
    ],
    "row_order_invariance": [FirstRow],
    "loss_subset_invariance": [
        make_subclass(Cox, independent=True),
        scale_losses(lambda sample: 1 / np.bincount(sample.y)[sample.y]),
    ],
    "alpha_ignores_sample_weights": [scale_losses(lambda sample: sample.weights)],
    "accuracy_uses_sample_weights": [make_subclass(accuracy=compute_unweighted_accuracy)],
    "prediction_subset_invariance": [transform_output(Interval, "predict", lambda y: y - y.mean())],
    "declared_inputs_are_used": [
        make_subclass(takes_covariates=True),
        make_subclass(Interval, takes_marks=True),
    ],
    "custom_losses_and_poolings_are_valid": [
        make_subclass(default_loss=replace(HINGE, lipschitz=0.5)),
        make_subclass(default_loss=replace(HINGE, smooth=True)),
    ],
    "decision_agrees_with_predictions": [
        make_subclass(
            decision=lambda self, sample, h: -sample.points.scores(h),
            predict=lambda self, sample, h: 1 * (sample.points.scores(h)[:, 0] > 0),
        )
    ],
    "instance_scores_agree_with_decision": [
        transform_output(MIL, "instance_scores", np.negative),
        transform_output(MIL, "instance_scores", np.flipud),
        transform_output(MIL, "instance_scores", np.ravel),
        transform_output(MIML, "instance_scores", np.fliplr),
    ],
    "probabilities_agree_with_decision": [
        transform_output(MIL, "probabilities", np.fliplr),
        transform_output(MIML, "probabilities", lambda values: 1 - values),
        transform_output(ORDINAL, "probabilities", np.fliplr),
        transform_output(PROBLEMS["complementary"], "probabilities", np.fliplr),
        transform_output(PROBLEMS["survival"], "probabilities", lambda curve: np.fliplr(1 - curve)),
    ],
}


@pytest.mark.parametrize(
    ("invariant", "reduction"),
    [(name, cls) for name, classes in FAULTY_REDUCTIONS.items() for cls in classes],
)
def test_reduction_check_detects_violation(invariant, reduction):
    (check,) = (check for check in reduction_checks(reduction) if check.name == invariant)
    with pytest.raises(AssertionError, match=f"violates {invariant}"):
        check()


def test_reduction_checks_each_have_faulty_reduction():
    assert {check.name for check in reduction_checks(Binary)} == set(FAULTY_REDUCTIONS)


def test_check_reduction_accepts_minimal_reduction():
    check_reduction(Binary)


@pytest.mark.parametrize(
    "reduction",
    [
        Cox,
        CustomTargetCox,
        Interval(),
        RowByIndex(),
        RowByRaggedExtra(),
        RowByInstanceExtra(),
        make_subclass(FirstRow, ordered_rows=True)(),
    ],
)
def test_check_reduction_accepts_valid_reduction_and_checks_predictions(reduction):
    assert "predictions_agree_with_loss" not in check_reduction(reduction)


def test_check_reduction_returns_and_prints_skip_reasons(capsys):
    skip_reasons = check_reduction(Interval())
    assert "no accuracy" in skip_reasons["accuracy_uses_sample_weights"]
    assert "loss_identity" not in skip_reasons
    expected = [f"'interval' skipped {name}: {reason}" for name, reason in skip_reasons.items()]
    assert capsys.readouterr().err.splitlines() == expected


def test_check_reduction_counterexample_is_small_and_reproducible():
    with pytest.raises(AssertionError, match="'binary' violates loss_identity") as error_info:
        check_reduction(make_subclass(alpha=build_with_flipped_labels)(loss="hinge"))
    assignments = re.findall(r"^ +(\w+) = ([-\[\d].*)$", str(error_info.value), re.MULTILINE)
    values = {name: np.array(ast.literal_eval(literal)) for name, literal in assignments}
    scores = values["X"] @ values["h"][0, :-1] + values["constant"] * values["h"][0, -1]
    assert len(scores) == 2
    expected_losses = np.maximum(0, 1 - (2 * values["y"] - 1) * scores)
    np.testing.assert_allclose(values["original_loss"], expected_losses)


def test_check_reduction_chains_plugin_exception_and_lists_other_failures():
    with pytest.raises(AssertionError, match=r"(?s)ZeroDivisionError.*Also violated") as error_info:
        check_reduction(make_subclass(alpha=lambda self, sample: 1 / 0))
    assert isinstance(error_info.value.__cause__, ZeroDivisionError)


def test_check_reduction_rejects_string():
    with pytest.raises(InputError, match="Reduction"):
        check_reduction("mil")


def test_check_reduction_works_without_pytest_or_assert_statements():
    script = (
        "import sys; sys.modules.update(pytest=None, hypothesis=None); import milcore\n"
        "class Faulty(milcore.problems()['mil']): beta = lambda self, W: -W\n"
        "milcore.testing.check_reduction(Faulty())"
    )
    process = subprocess.run([sys.executable, "-O", "-c", script], capture_output=True, text=True)
    assert "AssertionError: 'mil' violates beta_inverse_is_right_inverse" in process.stderr
