"""Release 0.1.0 wrote the files in `models`. Each has a term of every type."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import milcore

MODEL_DIRECTORY = Path(__file__).parent / "models"
EXPECTED = json.loads((MODEL_DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("save_again", [False, True])
@pytest.mark.parametrize("name", EXPECTED["models"])
def test_format1_model_reproduces_recorded_outputs(name, save_again, tmp_path):
    convert = sparse.csr_array if name == "sparse" else np.array
    bags = milcore.Bags(convert(EXPECTED["rows"]), EXPECTED["offsets"])
    model = milcore.load(MODEL_DIRECTORY / f"{name}.milcore")
    if save_again:
        model.save(tmp_path / "model")
        model = milcore.load(tmp_path / "model")

    for method, expected in EXPECTED["models"][name].items():
        output = getattr(model, method)(bags)
        if method == "instance_scores":
            output = np.concatenate(output)
        if method in ("predict", "witnesses"):
            assert output.tolist() == expected
        else:
            np.testing.assert_allclose(output, expected, rtol=1e-9, atol=1e-12)
