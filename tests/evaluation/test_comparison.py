import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score, r2_score, roc_auc_score

from milcore import Bags, InputError, MILOrdinalClassifier, Top1Ranker
from milcore.evaluation import compare, cross_validate


@pytest.fixture
def milcore_table(rng):
    """Accurate predictions, with the columns of `Evaluation.table`."""
    is_cancer = np.arange(120) % 2 == 0
    scores = rng.normal(size=120) + 3 * (is_cancer - 0.5)
    return pd.DataFrame(
        {
            "id": [f"s{index}" for index in range(120)],
            "fold": np.arange(120) // 40,
            "truth": np.where(is_cancer, "cancer", "normal"),
            "label": np.where(scores > 0, "cancer", "normal"),
            "score": scores,
        }
    )


@pytest.fixture
def foreign_table(milcore_table, rng):
    """Weak predictions for the same examples, with other column names and shuffled rows."""
    y_true = milcore_table["truth"]
    scores = rng.random(120) + 0.1 * (y_true == "cancer")
    table = pd.DataFrame({"slide_id": milcore_table["id"], "Y": y_true, "prob": scores})
    return table.sample(frac=1, random_state=0)


def test_compare_pairs_by_id_and_ranks_within_folds(milcore_table, foreign_table):
    fold_differences = [
        roc_auc_score(fold["truth"] == "cancer", fold["score"])
        - roc_auc_score(fold["Y"] == "cancer", fold["prob"])
        for _, fold in milcore_table.join(foreign_table).groupby("fold")
    ]
    comparison = compare(milcore_table, foreign_table, pos_label="cancer")
    assert comparison.difference["auc"].value == pytest.approx(np.mean(fold_differences))


def test_compare_verdict_names_better_model(milcore_table, foreign_table):
    assert compare(milcore_table, foreign_table, pos_label="cancer").verdict.startswith(
        "A is better than B"
    )
    assert compare(foreign_table, milcore_table, pos_label="cancer").verdict.startswith(
        "B is better than A"
    )


def test_compare_infers_positive_class_of_each_table(milcore_table):
    negated_table = milcore_table.assign(score=-milcore_table["score"])
    difference = compare(milcore_table, negated_table).difference["auc"]
    assert difference == pytest.approx((0, 0, 0), abs=1e-9)


def test_compare_requires_class_that_foreign_table_does_not_state(milcore_table, foreign_table):
    with pytest.raises(InputError, match=r"B does not state .* pos_label"):
        compare(milcore_table.assign(positive_class="cancer"), foreign_table)


@pytest.mark.parametrize(("score_column", "pos_label"), [("prob", "normal"), ("prob_normal", None)])
def test_compare_scores_of_opposite_classes_are_equal(milcore_table, score_column, pos_label):
    other = {"id": milcore_table["id"], "y": milcore_table["truth"]}
    other[score_column] = -milcore_table["score"]
    comparison = compare(milcore_table, other, columns={"score": score_column}, pos_label=pos_label)
    assert comparison.positive == ["cancer", "normal"]
    assert comparison.first == pytest.approx(comparison.second)


def test_compare_scores_foreign_table_with_weights_of_other(milcore_table, foreign_table, rng):
    weights = rng.random(120)
    table = milcore_table.assign(sample_weight=weights, fold=1)
    scores = foreign_table["prob"].sort_index()
    expected = roc_auc_score(table["truth"] == "cancer", scores, sample_weight=weights)
    comparison = compare(table, foreign_table, pos_label="cancer")
    assert comparison.second["auc"] == pytest.approx(expected)


def test_compare_rejects_different_weights(milcore_table):
    with pytest.raises(InputError, match="'s0' has the sample_weight 1 in A, and 2 in B"):
        compare(milcore_table.assign(sample_weight=1), milcore_table.assign(sample_weight=2))


def test_compare_interval_ignores_further_slides_of_a_patient(milcore_table, foreign_table):
    def duplicate_slides(table, id_column):
        return pd.concat([table, table.assign(**{id_column: table[id_column] + "b"})])

    comparison = compare(
        duplicate_slides(milcore_table.assign(group=np.arange(120)), "id"),
        duplicate_slides(foreign_table, "slide_id"),
        pos_label="cancer",
    )
    expected = compare(milcore_table, foreign_table, pos_label="cancer").difference["auc"]
    assert comparison.difference["auc"] == pytest.approx(expected)


def test_compare_continuous_targets_by_r2(rng):
    y_true = rng.random(50)
    first = {"id": range(50), "truth": y_true, "score": y_true + rng.normal(0, 0.1, 50)}
    second = first | {"score": y_true + rng.normal(0, 1, 50)}
    expected = r2_score(y_true, first["score"]) - r2_score(y_true, second["score"])
    assert compare(first, second).difference["r2"].value == pytest.approx(expected)


def test_compare_survival_by_concordance(rng):
    times = rng.random(50)
    table = {"id": range(50), "truth": times, "event": np.ones(50, int)}
    comparison = compare(table | {"score": -times}, table | {"score": times})
    assert comparison.difference["concordance"].value == 1


@pytest.mark.parametrize(
    ("corrupt", "pattern"),
    [
        (lambda table: table[:-3], "3 examples .* skip_missing=True"),
        (lambda table: table.assign(Y="cancer"), "'s1' .* normal in A, and cancer in B"),
        (lambda table: table.rename(columns={"prob": "output"}), "which is the score"),
        (lambda table: table.assign(prob="high"), "'high' is not a number"),
        (lambda table: pd.concat([table, table[:1]]), "twice in one fold"),
    ],
    ids=["missing rows", "different labels", "no score column", "text score", "duplicate id"],
)
def test_compare_rejects_invalid_table(corrupt, pattern, milcore_table, foreign_table):
    with pytest.raises(InputError, match=pattern):
        compare(milcore_table, corrupt(foreign_table), pos_label="cancer")


def test_compare_multioutput_uses_observed_rows_of_each_output(milcore_table):
    table = milcore_table[["id"]].assign(fold=1)
    for role in ("truth", "label", "score"):
        table[f"{role}:a"] = milcore_table[role]
        table[f"{role}:b"] = milcore_table[role]
    observed_mask = np.arange(120) % 3 > 0
    table["truth:b"] = table["truth:b"].where(observed_mask)
    y_true = milcore_table["truth"] == "cancer"
    scores = milcore_table["score"]

    metrics = compare(table, table).first

    assert metrics["auc:a"] == pytest.approx(roc_auc_score(y_true, scores))
    expected = roc_auc_score(y_true[observed_mask], scores[observed_mask])
    assert metrics["auc:b"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("label_column", "prediction_column"), [("truth", "score"), ("truth:a", "label:a")]
)
def test_compare_concentrations_on_log_scale(label_column, prediction_column, rng):
    true_logs = 1.5 * rng.normal(size=60)
    predicted_logs = true_logs + 0.3 * rng.normal(size=60)
    table = {"id": range(60), label_column: 10**true_logs, prediction_column: 10**predicted_logs}
    main_metric = next(iter(compare(table, table).first.items()))
    assert main_metric == ("r2_log10", pytest.approx(r2_score(true_logs, predicted_logs)))


def test_compare_rejects_multicolumn_label_without_scores():
    y_pred = [0.5, 7, 3]
    table = {"id": ["a", "b", "c"], "truth:low": [0, 1, 2], "truth:high": [1, 2, 3]}
    table |= {"label": y_pred, "score": y_pred}
    with pytest.raises(InputError, match="no 'score:low'"):
        compare(table, table)


@pytest.fixture(scope="module", params=[["low", "mid", "high"], ["low", "high"]], ids=len)
def grades(request):
    return request.param


@pytest.fixture(scope="module")
def ordinal_evaluation(grades):
    X = np.random.default_rng(0).normal(size=(60, 2, 2))
    ranks = np.digitize(X[:, :, 0].mean(axis=1), [-0.3, 0.3][: len(grades) - 1])
    model = MILOrdinalClassifier(classes=grades, pooling="mean")
    return cross_validate(model, Bags.from_list(X), np.array(grades)[ranks], folds=2)


def test_compare_reproduces_ordinal_metrics(ordinal_evaluation):
    comparison = compare(ordinal_evaluation, ordinal_evaluation)
    expected = {name: interval.value for name, interval in ordinal_evaluation.pooled.items()}
    assert next(iter(comparison.difference)) == ordinal_evaluation.main == "quadratic_kappa"
    assert comparison.second == pytest.approx(expected)


def test_compare_ranks_foreign_grades_in_model_order(ordinal_evaluation, grades, rng):
    y_true = ordinal_evaluation.table()["truth"]
    y_pred = rng.choice(grades, 60)
    comparison = compare({"id": range(60), "y_true": y_true, "y_pred": y_pred}, ordinal_evaluation)
    expected = cohen_kappa_score(y_true, y_pred, labels=grades, weights="quadratic")
    assert comparison.first["quadratic_kappa"] == pytest.approx(expected)


def test_compare_rejects_unknown_predicted_grades(ordinal_evaluation, rng):
    y_true = ordinal_evaluation.table()["truth"]
    with pytest.raises(InputError, match="not a true grade"):
        compare(ordinal_evaluation, {"id": range(60), "y_true": y_true, "y_pred": rng.random(60)})


def test_compare_choices_of_two_items_by_accuracy_only(rng):
    sets = rng.normal(size=(40, 2, 2))
    choices = sets[:, :, 0].argmax(axis=1)
    evaluation = cross_validate(Top1Ranker(), Bags.from_list(sets), choices, folds=2)
    expected = {"accuracy": evaluation.pooled["accuracy"].value}
    assert compare(evaluation, evaluation).first == expected
