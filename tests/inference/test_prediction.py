import numpy as np

from lesion_bags import make_lesion_bags
from milcore import MILClassifier
from milcore.inference import examples, predict


def test_predict_in_batches_matches_decision_function(monkeypatch):
    bags, y = make_lesion_bags(20)
    model = MILClassifier().fit(bags, y)
    monkeypatch.setattr(examples, "BATCH_VALUE_COUNT", 50)
    np.testing.assert_allclose(predict(model, bags).scores, model.decision_function(bags))
