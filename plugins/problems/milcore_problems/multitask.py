"""Multi-task learning: (1/T) sum_t Gamma(y^t <w_t, x^t>), with w_t = v_t + shared * v_0.

Tasks may differ in size, so each row becomes the bag {-y^t e_t(x^t)} with the label -1, weighted so
that all tasks contribute equally. f1 and f2 are as in `multilabel`. With a shared block, h has one
more row, shared * v_0, which is the model for a task that was not in the training data.
"""

from dataclasses import replace
from numbers import Real

import numpy as np

from milcore.core import (
    LINEAR,
    MEAN,
    Extra,
    Loss,
    MILProblem,
    Pooling,
    Reduction,
    Sample,
    embed,
    hookimpl,
)
from milcore.linalg import FloatArray, IntArray, compute_paired_scores
from milcore.utils import InputError, Option


class Multitask(Reduction):
    """Rows with a binary label, each of which belongs to one of several tasks."""

    name = "multitask"
    binary = True
    extras = (Extra("task", nominal=True),)
    default_pooling = MEAN
    likelihood_pooling = MEAN

    def __init__(
        self,
        loss: str | Loss = "hinge",
        pooling: str | float | Pooling | None = None,
        shared: float = 0.0,
    ) -> None:
        super().__init__(loss, pooling)
        if self.pooling != MEAN:
            raise InputError(f"tasks are averaged, so pooling must be 'mean', not {pooling!r}")
        if not (isinstance(shared, Real | np.bool_) and 0 <= float(shared) < np.inf):
            raise InputError(f"shared must be True, False or a number >= 0, not {shared!r}")
        self.shared: float = float(shared)

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        margins = (2 * sample.y - 1) * self.decision(sample, h)[:, 0]
        return _compute_row_weights(sample) * self.loss(margins)

    def alpha(self, sample: Sample) -> MILProblem:
        tasks = _read_tasks(sample)
        task_count = int(tasks.max()) + 1
        x = embed(sample.rows, tasks)
        if self.shared:
            x += self.shared * embed(sample.rows, task_count)
        return self.build(
            sample,
            (1 - 2 * sample.y) * x,
            sizes=1,
            labels=-1,
            weights=_compute_row_weights(sample),
            n_blocks=task_count + 1 if self.shared else task_count,
            f1=LINEAR,
            f2=self.loss,
        )

    def beta(self, W: FloatArray) -> FloatArray:
        if not self.shared:
            return W
        return np.asarray(np.vstack([W[:-1], np.zeros_like(W[-1])]) + self.shared * W[-1])

    def beta_inverse(self, h: FloatArray) -> FloatArray:
        if not self.shared:
            return h
        return np.vstack([h[:-1] - h[-1], h[-1] / self.shared])

    def decision(self, sample: Sample, h: FloatArray) -> FloatArray:
        tasks = _read_tasks(sample)
        if not self.shared and tasks.max() >= len(h):
            raise InputError(f"task {tasks.max()} was not in training, and no model is shared")
        blocks = np.minimum(tasks, len(h) - 1)
        return compute_paired_scores(sample.points, h, sample.rows, blocks)[:, None]

    @property
    def takes_unseen(self) -> bool:
        return self.shared > 0

    def example(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return replace(sample, extras={"task": rng.integers(3, size=len(sample))})


def _read_tasks(sample: Sample) -> IntArray:
    """Return the validated task index of each row."""
    tasks = sample.extras.get("task")
    if tasks is None or tasks.dtype.kind not in "iu" or tasks.ndim != 1 or tasks.min() < 0:
        option = Option("task", placeholder="COLUMN")
        raise InputError("multitask needs ", option, ", with the task of every row")
    return tasks.astype(np.int64)


def _compute_row_weights(sample: Sample) -> FloatArray:
    """Return (mean task size) / (T * size of the row's task), which is 1/T for equal sizes."""
    tasks = _read_tasks(sample)
    task_sizes = np.bincount(tasks, sample.weights)
    row_task_sizes = np.where(task_sizes > 0, task_sizes, np.inf)[tasks]
    return np.asarray(task_sizes.sum() / np.count_nonzero(task_sizes) ** 2 / row_task_sizes)


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Multitask]
