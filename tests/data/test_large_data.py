"""Large bags, float32, memory-make_memmap files and Dask clusters."""

import logging
import os
import signal
import tracemalloc

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

from milcore import Bags, InputError, MILClassifier, MILClassifierCV, MulticlassClassifier
from milcore.datasets import make_witness_bags


@pytest.fixture(scope="module")
def data():
    return make_witness_bags(80, 400, 24, random_state=0)


@pytest.fixture(scope="module")
def in_memory_model(data):
    return MILClassifier().fit(*data)


def make_memmap(X, directory):
    np.save(directory / "X.npy", X)
    return np.load(directory / "X.npy", mmap_mode="r")


def measure_peak_bytes(function):
    function()  # Excludes the allocations of compilation.
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_working_set_fit_is_fixed_point_of_full_dca(data, in_memory_model):
    bags, y = data
    witnesses = in_memory_model.witnesses(bags)
    witness_bags = [
        bag[[witness]] if label else bag
        for bag, witness, label in zip(bags, witnesses, y, strict=True)
    ]
    exact = MILClassifier(tol=1e-6).fit(witness_bags, y).solution_
    assert exact.status == "optimal"
    assert in_memory_model.solution_.objective == pytest.approx(exact.objective, rel=5e-3)
    assert np.all(np.diff(in_memory_model.solution_.history) <= 0)


def test_fit_generalizes_from_few_high_dimensional_bags():
    bags, y = make_witness_bags(40, 3000, 200, 30, 8.0, np.float32, random_state=0)
    test_data = make_witness_bags(40, 3000, 200, 30, 8.0, np.float32, random_state=1)
    assert MILClassifier().fit(bags, y).score(*test_data) > 0.95


def test_fourth_initialization_finds_single_outlying_witness():
    bags, y, is_witness = make_witness_bags(
        30, 1500, 64, 1, 20.0, return_witnesses=True, random_state=0
    )
    witnesses = MILClassifier(n_init=4).fit(bags, y).witnesses(bags)
    assert all(is_witness[bags.offsets[i] + witnesses[i]] for i in np.flatnonzero(y))


@pytest.mark.parametrize("on_disk", [False, True])
def test_fit_does_not_copy_float32_rows(on_disk, tmp_path):
    bags, y = make_witness_bags(100, 1000, 128, 10, dtype=np.float32, random_state=0)
    bags = Bags(make_memmap(bags.X, tmp_path), bags.offsets) if on_disk else bags
    assert (
        measure_peak_bytes(lambda: MILClassifier().fit(bags, y).predict(bags)) < 0.3 * bags.X.nbytes
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int16])
def test_memmap_fit_matches_in_memory_fit(data, dtype, tmp_path):
    bags, y = data
    model = MILClassifier()
    X = (4 * bags.X).astype(dtype)
    expected = model.fit(Bags(X, bags.offsets), y).solution_.objective
    on_disk = Bags(make_memmap(X, tmp_path), bags.offsets)
    assert model.fit(on_disk, y).solution_.objective == pytest.approx(expected, rel=5e-3)


def test_memmap_subset_does_not_load_rows(data, tmp_path):
    bags, _ = data
    on_disk = Bags(make_memmap(bags.X, tmp_path), bags.offsets)
    assert measure_peak_bytes(lambda: on_disk[::2]) < 0.1 * bags.X.nbytes


def test_memmap_cross_validation_matches_in_memory(data, tmp_path):
    bags, y = data
    on_disk = Bags(make_memmap(bags.X, tmp_path), bags.offsets)
    scores = [cross_val_score(MILClassifier(), b, y, cv=2) for b in (bags, on_disk)]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize("model", [MILClassifierCV(cv=2), MILClassifier(kernel="rbf")], ids=repr)
def test_small_memmap_fit_matches_in_memory_fit(model, tmp_path):
    """joblib passes arrays to its workers as memory-make_memmap files."""
    bags, y = make_witness_bags(60, 5, 4, 1, 2.0, random_state=0)
    on_disk = Bags(make_memmap(bags.X, tmp_path), bags.offsets)
    train = np.arange(60) % 3 > 0
    scores = [model.fit(b[train], y[train]).decision_function(b[~train]) for b in (bags, on_disk)]
    np.testing.assert_allclose(*scores)


def test_tuned_fit_accepts_memmap(data, tmp_path, monkeypatch):
    monkeypatch.setattr("milcore.preprocessing.scaling._MAX_LOADED_VALUES", 0)
    bags, y = data
    model = MILClassifierCV(cv=2).fit(Bags(make_memmap(bags.X, tmp_path), bags.offsets), y)
    assert model.score(*make_witness_bags(100, 400, 24, random_state=1)) > 0.9


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def to_dask_array(X):
    import dask.array as da

    return da.from_array(X, chunks=(7000, 16)).persist()  # Chunks split both bags and rows.


class CallbackHandler(logging.Handler):
    def __init__(self, callback):
        super().__init__()
        self.emit = callback


@pytest.fixture
def add_pass_callback():
    logger = logging.getLogger("milcore.dask")
    logger.setLevel(logging.DEBUG)
    yield lambda callback: logger.addHandler(CallbackHandler(callback))
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)


@pytest.mark.xdist_group("dask")
@pytest.mark.usefixtures("client")
class TestDask:
    def test_dask_fit_matches_in_memory_fit_without_fetching_rows(
        self, data, in_memory_model, add_pass_callback
    ):
        bags, y = data
        log = []
        remote = Bags(to_dask_array(bags.X), bags.offsets)
        add_pass_callback(lambda record: log.append(record.args))
        model = MILClassifier().fit(remote, y)
        assert model.solution_.objective == pytest.approx(
            in_memory_model.solution_.objective, rel=1e-3
        )
        assert (
            0
            < sum(received_bytes for name, _, received_bytes in log if name == "rows")
            < 0.3 * bags.X.nbytes
        )
        np.testing.assert_allclose(model.decision_function(remote), model.decision_function(bags))
        np.testing.assert_array_equal(model.predict(remote[[5, 2]]), y[[5, 2]])

    @pytest.mark.parametrize(
        "options", [{"pooling": "mean"}, {"kernel": "rbf", "n_components": 20, "n_init": 1}]
    )
    def test_dask_fit_matches_in_memory_fit_for_other_parameters(self, data, options):
        bags, y = data
        remote = Bags(to_dask_array(bags.X), bags.offsets)
        local_model, distributed_model = (
            MILClassifier(**options).fit(b, y) for b in (bags, remote)
        )
        assert distributed_model.solution_.objective == pytest.approx(
            local_model.solution_.objective, rel=5e-3
        )
        np.testing.assert_allclose(
            distributed_model.decision_function(remote), distributed_model.decision_function(bags)
        )

    def test_dask_multiclass_fit_matches_in_memory_fit(self, data):
        X = data[0].X[:8000]
        y = X[:, :3].argmax(axis=1)
        local_model, distributed_model = (
            MulticlassClassifier(C=0.01).fit(rows, y) for rows in (X, to_dask_array(X))
        )
        assert distributed_model.solution_.objective == pytest.approx(
            local_model.solution_.objective, rel=2e-3
        )

    def test_dask_fit_locates_nan(self, data):
        bags, y = data
        X = bags.X.copy()
        X[bags.offsets[30] + 2, 20] = np.nan
        with pytest.raises(InputError, match="bag 30, row 2, column 20"):
            MILClassifier().fit(Bags(to_dask_array(X), bags.offsets), y)

    def test_dask_fit_survives_worker_failure(
        self, client, data, in_memory_model, add_pass_callback
    ):
        bags, y = data
        remote = Bags(to_dask_array(bags.X), bags.offsets)
        pids = client.run(os.getpid)
        passes = []

        def kill_worker_on_third_pass(record):
            passes.append(record)
            if len(passes) == 3:
                os.kill(min(pids.values()), signal.SIGKILL)

        add_pass_callback(kill_worker_on_third_pass)
        model = MILClassifier().fit(remote, y)
        assert len(passes) > 3
        assert min(pids.values()) not in client.run(os.getpid).values()
        assert model.solution_.objective == pytest.approx(
            in_memory_model.solution_.objective, rel=1e-3
        )
