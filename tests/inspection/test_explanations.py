import numpy as np

from lesion_bags import WITNESS_INDEX, make_lesion_bags
from milcore import MILClassifier
from milcore.inference import examples
from milcore.inspection import explain


def test_explain_in_batches_returns_witnesses(monkeypatch):
    bags, y = make_lesion_bags(20)
    model = MILClassifier().fit(bags, y)
    monkeypatch.setattr(examples, "BATCH_VALUE_COUNT", 50)

    table = explain(model, bags)

    assert table["example"].tolist() == list(range(20))
    assert table["position"].tolist() == model.witnesses(bags).tolist()
    assert np.mean(table["position"][y == "cancer"] == WITNESS_INDEX) > 0.8
