"""Out-of-fold instance scores, as tables."""

from collections.abc import Iterator, Sequence

import numpy as np

from milcore.evaluation.results import Evaluation
from milcore.inspection import iter_explanations
from milcore.utils import ColumnTable


def iter_out_of_fold_instance_scores(
    evaluation: Evaluation, names: Sequence[str] | None = None
) -> Iterator[ColumnTable]:
    """Yield the table of `explain` for all instances of the test examples, in batches.

    Each bag is scored by the model that held it out in the first repeat. The table gains the
    columns `id` and `fold`, and `example` is an index into `evaluation.examples`.

    Args:
        names: The names of the columns of `y`.
    """
    examples = evaluation.examples
    for model_index in np.unique(evaluation.model_indices):
        fold_indices = np.flatnonzero(evaluation.model_indices == model_index)
        model = evaluation.models[model_index]
        fold_examples = examples.select(fold_indices)
        for batch in iter_explanations(model, fold_examples, names, evaluation.positive):
            table = batch.to_table(top=0)
            example_indices = fold_indices[table["example"]]
            fold_numbers = np.full(len(example_indices), model_index + 1)
            leading_columns = {"id": examples.ids[example_indices], "fold": fold_numbers}
            yield leading_columns | table | {"example": example_indices}
