"""Reference implementations of each problem's loss, in pure Python and independent of milcore.

`LOSS_FUNCTIONS[name](example)` is the loss of one `Example` under the problem `name`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from math import ceil, exp, fsum, isnan, log, log1p, sqrt
from typing import Any


@dataclass
class Example:
    """One example under a fixed hypothesis."""

    scores: list[list[float]]  # scores[r][j] is the score of row r in block j.
    covariate_scores: list[float]  # One per block.
    auxiliary_weights: list[float]  # The thresholds or baseline logits.
    y: Any
    weight: float
    marks: list[float]  # One per row, or empty.
    extras: dict[str, Any]
    n_classes: int
    unit: float
    background: bool
    options: dict[str, Any]  # The arguments of the reduction's constructor.
    all_examples: list["Example"]

    @property
    def loss(self) -> Callable[[float], float]:
        return MARGIN_LOSSES[self.options["loss"]]

    @property
    def pooling(self) -> Callable[[list[float]], float]:
        return POOLINGS[self.options["pooling"]]


def compute_logsumexp(values):
    return max(values) + log(fsum(exp(value - max(values)) for value in values))


def compute_mean(values):
    return fsum(values) / len(values)


MARGIN_LOSSES = {
    "hinge": lambda c: max(0, 1 - c),
    "squared_hinge": lambda c: max(0, 1 - c) ** 2,
    "logistic": lambda c: log1p(exp(-c)) if c > 0 else log1p(exp(c)) - c,
}
POOLINGS = {
    "max": max,
    "mean": compute_mean,
    "softmax": compute_logsumexp,
    "logmeanexp": lambda v: compute_logsumexp(v) - log(len(v)),
    "logmeanexp3": lambda v: (compute_logsumexp([3 * x for x in v]) - log(len(v))) / 3,
    "top2": lambda v: compute_mean(sorted(v)[-2:]),
    "top50%": lambda v: compute_mean(sorted(v)[-ceil(len(v) / 2) :]),
    2.5: lambda v: compute_mean([max(x + 1, 0) ** 2.5 for x in v]) ** (1 / 2.5) - 1,
}


def to_sign(flag):
    return 1 if flag else -1


def pool_block(example, block):
    return example.pooling([row[block] for row in example.scores])


def compute_bag_score(example, block=0):
    return pool_block(example, block) + example.covariate_scores[block]


def list_marked_rows(example):
    """Return (is_witness, scores) for each row with a known instance label."""
    pairs = zip(example.marks, example.scores, strict=False)
    return [(mark == 1, row) for mark, row in pairs if mark in (0, 1)]


def compute_mark_loss(example):
    marked_rows = list_marked_rows(example)
    return sum(example.loss(to_sign(is_witness) * row[0]) for is_witness, row in marked_rows)


def compute_mil_loss(example):
    margin = to_sign(example.y) * compute_bag_score(example)
    return example.loss(margin) + compute_mark_loss(example)


def compute_miml_loss(example):
    labels = example.y[1:] if example.background else example.y
    total = 0
    for block, label in enumerate(labels):
        total += example.loss(to_sign(label) * compute_bag_score(example, block))
        for is_witness, row in list_marked_rows(example):
            if not (is_witness and label):
                total += example.loss(-row[block])
            elif sum(labels) == 1:
                total += example.loss(row[block])
    return total


def compute_graph_mil_loss(example):
    if example.y == -1:
        return 0
    first_class = 1 if example.background or example.n_classes == 2 else 0
    return sum(
        example.loss(to_sign(example.y == class_index) * compute_bag_score(example, block))
        for block, class_index in enumerate(range(first_class, example.n_classes))
    )


def compute_link_loss(examples, edges, mu):
    """Return the edge term for `edges` (p, q, weight). The scores must exclude the intercept."""

    def compute_normalized_score(index, block):
        degree = sum(weight for p, q, weight in edges if index in (p, q))
        return pool_block(examples[index], block) / sqrt(degree)

    return mu * sum(
        weight * abs(compute_normalized_score(p, block) - compute_normalized_score(q, block))
        for p, q, weight in edges
        for block in range(len(examples[0].covariate_scores))
    )


def compute_choice_margin(example, scores):
    """Return the margin of `scores[example.y]` over the other `scores`."""
    differences = [score - scores[example.y] for j, score in enumerate(scores) if j != example.y]
    return -example.pooling(differences)


def compute_multiclass_loss(example):
    sign = to_sign(example.extras.get("is_true", True))
    return example.loss(sign * compute_choice_margin(example, example.scores[0]))


def compute_top1_loss(example):
    if len(example.scores) == 1:
        return 0
    sign = to_sign(example.extras.get("is_best", True))
    return example.loss(sign * compute_choice_margin(example, [row[0] for row in example.scores]))


def compute_multilabel_loss(example):
    pairs = zip(example.y, example.scores[0], strict=True)
    return example.pooling([example.loss(to_sign(label) * score) for label, score in pairs])


def compute_multitask_loss(example):
    task = example.extras["task"]
    examples = example.all_examples
    task_count = len({other.extras["task"] for other in examples})
    total_weight = sum(other.weight for other in examples)
    task_weight = sum(other.weight for other in examples if other.extras["task"] == task)
    loss = example.loss(to_sign(example.y) * example.scores[0][task])
    return total_weight / task_count**2 / task_weight * loss


def compute_censored_loss(example, error, relation):
    distance = {"=": abs(error), ">": -error, "<": error}[relation]
    excess = max(0, distance - example.options["epsilon"] / example.unit)
    return excess**2 if example.options["loss"] == "squared" else excess


def compute_regression_loss(example):
    error = compute_bag_score(example) - example.y
    return compute_censored_loss(example, error, example.extras["relation"])


def compute_ordinal_loss(example):
    score = compute_bag_score(example)
    return sum(
        example.loss(to_sign(example.y > k) * (score - example.auxiliary_weights[k]))
        for k in range(example.n_classes - 1)
    )


def compute_survival_loss(example):
    event, time = example.y
    total = 0
    for k in range(example.n_classes):
        logit = compute_bag_score(example) + example.auxiliary_weights[k]
        if event and time <= k + 1:
            return total + example.loss(logit)
        if time > k:
            total += min(1, time - k) * example.loss(-logit)
    return total


def compute_best_labeling_loss(example, is_feasible_count):
    """Minimize the loss by brute force, over the labelings with a feasible positive count."""
    scores = [row[0] + example.covariate_scores[0] for row in example.scores]
    return compute_mark_loss(example) + min(
        sum(example.loss(label * score) for label, score in zip(labels, scores, strict=True))
        for labels in product((-1, 1), repeat=len(scores))
        if is_feasible_count(labels.count(1))
    )


def compute_proportions_loss(example):
    expected_count = round(example.y * len(example.scores))
    return compute_best_labeling_loss(example, lambda count: count == expected_count)


def compute_instance_mil_loss(example):
    return compute_best_labeling_loss(example, lambda count: (count > 0) == (example.y == 1))


def compute_multi_mil_loss(example):
    possible_label_count = sum(label != 0 for label in example.y)  # Counts the missing ones.
    total = 0
    for output, label in enumerate(example.y):
        if not isnan(label):
            total += example.loss(to_sign(label) * compute_bag_score(example, output))
        for is_witness, row in list_marked_rows(example):
            if not is_witness or label == 0:
                total += example.loss(-row[output])
            elif label == 1 and possible_label_count == 1:
                total += example.loss(row[output])
    return total


def compute_multi_regression_loss(example):
    relations = example.extras["relation"]
    return sum(
        compute_censored_loss(example, compute_bag_score(example, j) - value, relations[j])
        for j, value in enumerate(example.y)
        if not isnan(value)
    )


LOSS_FUNCTIONS = {
    "complementary": compute_multiclass_loss,
    "graph_mil": compute_graph_mil_loss,
    "instance_mil": compute_instance_mil_loss,
    "mil": compute_mil_loss,
    "miml": compute_miml_loss,
    "multi_mil": compute_multi_mil_loss,
    "multi_regression": compute_multi_regression_loss,
    "multiclass": compute_multiclass_loss,
    "multilabel": compute_multilabel_loss,
    "multilabel_perfectionistic": compute_multilabel_loss,
    "multitask": compute_multitask_loss,
    "ordinal": compute_ordinal_loss,
    "proportions": compute_proportions_loss,
    "regression": compute_regression_loss,
    "survival": compute_survival_loss,
    "top1": compute_top1_loss,
    "top1_feedback": compute_top1_loss,
}
