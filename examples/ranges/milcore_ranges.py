"""Interval-censored regression: Gamma(1 + F - low) + Gamma(1 + high - F)."""

from dataclasses import dataclass, replace

import numpy as np

from milcore.core import InputError, LabelKind, LogMeanExp, Reduction, hookimpl


@dataclass(frozen=True, eq=False)
class Ranges(LabelKind):
    """A lower and an upper bound on each example's true value."""

    name = "range"
    column_names = ("low", "high")
    score_name = "share_inside"
    discrete = False
    reversible = True

    center: float
    unit: float

    @classmethod
    def checked(cls, targets):
        y = super().checked(targets).astype(float)
        invalid_indices = np.flatnonzero(~(y[:, 0] <= y[:, 1]))
        if len(invalid_indices):
            index = invalid_indices[0]
            raise InputError(f"{targets.name(index)} has {y[index]}, but low <= high is required")
        return y

    @classmethod
    def strata(cls, y):
        return y.mean(axis=1) > np.median(y)

    @classmethod
    def learn(cls, targets, reduction, settings):
        settings.allow(reduction)
        y = cls.checked(targets)[targets.weights > 0]
        return cls(float(y.mean()), float(y.std()))

    def encode(self, targets, reduction):
        return (self.checked(targets) - self.center) / self.unit, targets.weights

    def decode(self, codes):
        return self.center + self.unit * codes

    def evidence(self, scores):
        return self.decode(scores[:, 0])

    @classmethod
    def accuracy(cls, sample, predicted):
        is_inside = predicted.clip(*sample.y.T) == predicted
        return np.average(is_inside, weights=sample.weights)

    @classmethod
    def errors(cls, outcome):
        y_pred = outcome.found.labels
        low, high = outcome.truth.T
        return np.abs(y_pred - y_pred.clip(low, high))

    @classmethod
    def measures(cls, outcome, weights):
        is_inside = cls.errors(outcome) == 0
        return {"share_inside": weights @ is_inside / weights.sum(axis=-1)}


class RangeRegression(Reduction):
    """Bags with a lower and an upper bound on a continuous target."""

    name = "ranges"
    target = "range"
    takes_bags = True
    default_loss = "squared_hinge"
    default_pooling = LogMeanExp(4)

    def original_loss(self, sample, h):
        F = self.decision(sample, h)[:, 0]
        low, high = sample.y.T
        return self.loss(1 + F - low) + self.loss(1 + high - F)

    def alpha(self, sample):
        labels, owners = np.meshgrid([1, -1], np.arange(len(sample)))
        return self.pool_examples(sample, labels=labels, owners=owners, shifts=labels - sample.y)

    def example(self, sample, rng):
        return replace(sample, y=np.sort(rng.normal(size=(len(sample), 2)), axis=1))


@hookimpl
def register_label_kinds():
    return [Ranges]


@hookimpl
def register_problems():
    return [RangeRegression]
