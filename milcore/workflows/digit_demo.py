"""The demo: find a handwritten digit, given only labels for bags of digits."""

import time
from dataclasses import dataclass

import numpy as np

from milcore.data import Bags
from milcore.datasets import make_digit_bags
from milcore.estimators.mil import MILClassifier
from milcore.linalg import IntArray
from milcore.workflows.frontend import Frontend
from milcore.workflows.options import FilePath

BAG_COUNT = 400  # In each of the training set and the test set.
PLOTTED_POSITIVE_COUNT = 3
PLOTTED_NEGATIVE_COUNT = 2
IMAGE_SHAPE = (8, 8)


@dataclass(frozen=True, eq=False)
class DigitDemo:
    """A fitted model with its test set.

    Attributes:
        digit: The digit that makes a bag positive.
        witness_accuracy: The fraction of positive test bags whose top instance is `digit`.
        seconds: The duration of a fit.
        first_fit_seconds: The duration of the first fit, which loads or compiles the solver.
    """

    digit: int
    model: MILClassifier
    test_bags: Bags
    y_test: IntArray
    accuracy: float
    witness_accuracy: float
    seconds: float
    first_fit_seconds: float

    def write_figure(self, path: FilePath) -> None:
        """Draw the first few test bags of each class, whether or not they are predicted right."""
        from milcore import plots  # matplotlib is slow to import.

        positive_indices = np.flatnonzero(self.y_test == 1)[:PLOTTED_POSITIVE_COUNT]
        negative_indices = np.flatnonzero(self.y_test == 0)[:PLOTTED_NEGATIVE_COUNT]
        bags = self.test_bags[np.concatenate([positive_indices, negative_indices])]
        images = [np.asarray(bag).reshape(-1, *IMAGE_SHAPE) for bag in bags]
        titles = [f"holds a {self.digit}"] * PLOTTED_POSITIVE_COUNT
        titles += [f"holds no {self.digit}"] * PLOTTED_NEGATIVE_COUNT
        plots.save(plots.image_bags(images, self.model.instance_scores(bags), titles), path)


def run_digit_demo(digit: int, frontend: Frontend) -> DigitDemo:
    """Fit a classifier of bags that contain `digit`, and test it on held-out images."""
    training_bags, y_train = make_digit_bags(BAG_COUNT, digit, subset="train", random_state=0)
    test_bags, y_test, instance_digits = make_digit_bags(
        BAG_COUNT, digit, subset="test", return_digits=True, random_state=1
    )
    model = MILClassifier()
    with frontend.show_progress("fitting; the first run also compiles the solver"):
        first_fit_seconds = _time_fit(model, training_bags, y_train)
        seconds = _time_fit(model, training_bags, y_train)
    witness_digits = instance_digits[test_bags.offsets[:-1] + model.witnesses(test_bags)]
    return DigitDemo(
        digit=digit,
        model=model,
        test_bags=test_bags,
        y_test=y_test,
        accuracy=model.score(test_bags, y_test),
        witness_accuracy=float(np.mean(witness_digits[y_test == 1] == digit)),
        seconds=seconds,
        first_fit_seconds=first_fit_seconds,
    )


def _time_fit(model: MILClassifier, bags: Bags, y: IntArray) -> float:
    start = time.perf_counter()
    model.fit(bags, y)
    return time.perf_counter() - start
