"""Directories as feature extraction tools write them, with the rows left on disk."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from milcore import MILClassifier
from milcore.data.matrices import LazyRows
from milcore.io import read
from milcore.io.cohorts import slide_files
from milcore.utils import InputError, MilcoreWarning

RNG = np.random.default_rng(0)
BAG_SIZES = {"a": 5, "b": 3}
BAGS = {name: RNG.normal(size=(size, 4)).astype(np.float32) for name, size in BAG_SIZES.items()}
X = np.concatenate(list(BAGS.values()))
COORDS = {name: 256 * RNG.integers(0, 99, (size, 2)) for name, size in BAG_SIZES.items()}
TENSOR_LAYOUTS = {
    "view": lambda tensor: tensor[2:],
    "column-major": lambda tensor: tensor.T.contiguous().T,
    "bfloat16": lambda tensor: tensor.bfloat16(),
    "batch with gradient": lambda tensor: tensor[None].requires_grad_(),
}


@pytest.fixture(autouse=True)
def keep_rows_on_disk(monkeypatch):
    monkeypatch.setattr(slide_files, "MAX_IN_MEMORY_VALUES", 0)


def create_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def create_hdf5(path):
    return pytest.importorskip("h5py").File(create_parent(path), "w")


def write_chunked_hdf5(path, attributes=(), **arrays):
    """Write as CLAM does: appended in batches, with one chunk per row."""
    with create_hdf5(path) as file:
        for key, array in arrays.items():
            shape = array.shape[1:]
            file.create_dataset(
                key, (0, *shape), array.dtype, chunks=(1, *shape), maxshape=(None, *shape)
            )
        for start in (0, 2):
            for key, array in arrays.items():
                stop = len(array) if start else 2
                file[key].resize(stop, axis=0)
                file[key][start:stop] = array[start:stop]
        file["coords"].attrs.update(attributes)


def assert_lazy_features(data, expected=X):
    assert isinstance(data.bags.X, LazyRows)
    np.testing.assert_array_equal(data.bags[::-1][0], expected[5:])
    np.testing.assert_array_equal(data.X, expected, strict=True)
    assert data.ids.tolist() == ["a", "b"]


def test_clam_directory_reads_only_hdf5_files(tmp_path, write_file):
    for name, bag in BAGS.items():
        write_chunked_hdf5(tmp_path / f"h5_files/{name}.h5", features=bag, coords=COORDS[name])
        write_file("never opened", f"pt_files/{name}.pt")
    data = read(tmp_path)
    assert_lazy_features(data)
    np.testing.assert_array_equal(data.coords, np.concatenate(list(COORDS.values())))


def test_dataset_bags_reuses_loaded_features(write_slides):
    data = read(write_slides("a b"))
    loaded_features = data.X
    assert data.bags.X is loaded_features


def test_trident_directory_uses_level_0_patch_size(tmp_path):
    sizes = {"patch_size": 256, "patch_size_level0": 512}
    for name, bag in BAGS.items():
        coords = COORDS[name]
        write_chunked_hdf5(tmp_path / f"20x/patches/{name}_patches.h5", sizes, coords=coords)
        features_path = tmp_path / f"20x/features_uni/{name}.h5"
        write_chunked_hdf5(features_path, sizes, features=bag, coords=coords)
    data = read(tmp_path)
    assert_lazy_features(data)
    assert data.patch_sizes.tolist() == [512, 512]
    assert data.coord_unit == "px"


def test_trident_torch_files_may_contain_numpy_arrays(tmp_path):
    for name, bag in BAGS.items():
        pytest.importorskip("torch").save(bag, tmp_path / f"{name}.pt")
    assert_lazy_features(read(tmp_path))


def test_stamp_directory_keeps_float16_and_micrometers(tmp_path):
    for name, file_name, compression in ("a", "a.h5", None), ("b", "site/b.h5", "gzip"):
        with create_hdf5(tmp_path / file_name) as file:
            file.create_dataset("feats", data=BAGS[name].astype("f2"), compression=compression)
            file["coords"] = COORDS[name]
            file.attrs.update(unit="um", tile_size_um=256.0, tile_size_px=224)
    (tmp_path / "labels.csv").write_text("FILENAME,y\na.h5,1\nsite/b.h5,0\n")
    data = read(tmp_path)
    assert [rows.dtype for rows in data.rows.blocks] == [np.float16] * 2
    assert_lazy_features(data, X.astype("f2").astype("f4"))
    assert data.patch_sizes.tolist() == [256, 256]
    assert data.coord_unit == "um"


@pytest.mark.parametrize(
    ("step", "attributes", "expected_unit", "expected_step"),
    [
        (224, {"extractor": "STAMP-extract-1.1.1_net"}, "um", 256),
        (300, {"extractor": "STAMP-extract-1.1.1_net"}, "unknown", 300),
        (224, {}, "unknown", 224),
        (224, {"unit": "mm"}, "unknown", 224),
        (300, {}, None, 300),
    ],
)
def test_hdf5_converts_only_stamp1_coords(tmp_path, step, attributes, expected_unit, expected_step):
    with create_hdf5(tmp_path / "a.h5") as file:
        file["feats"] = X[:3]
        file["coords"] = step * np.array([(0, 0), (1, 0), (5, 2)])
        file.attrs.update(attributes)
    data = read(tmp_path)
    assert data.coord_unit == expected_unit
    np.testing.assert_allclose(data.coords[2], [5 * expected_step, 2 * expected_step])


def test_slide_vector_drops_patch_coords(tmp_path):
    with create_hdf5(tmp_path / "a.h5") as file:
        file["features"] = X[0]
        file["coords"] = COORDS["a"]
    with pytest.warns(MilcoreWarning, match="coords are ignored"):
        data = read(tmp_path)
    assert data.X.tolist() == [X[0].tolist()]
    assert data.coords is None


def test_file_without_coords_gets_nan(tmp_path):
    sizes = {"patch_size_level0": 512, "level0_width": 9000, "level0_height": 7000}
    write_chunked_hdf5(tmp_path / "a.h5", sizes, features=BAGS["a"], coords=COORDS["a"])
    np.save(tmp_path / "b.npy", BAGS["b"])
    data = read(tmp_path)
    np.testing.assert_array_equal(data.coords, np.r_[COORDS["a"], np.full((3, 2), np.nan)])
    np.testing.assert_array_equal(data.slide_sizes, [[9000, 7000], [np.nan, np.nan]])


def test_slideflow_directory_reads_index_and_config_files(tmp_path):
    torch = pytest.importorskip("torch")
    for name, bag in BAGS.items():
        torch.save(torch.from_numpy(bag), tmp_path / f"{name}.pt")
    corners = 512 * np.array([(3, 1), (4, 1), (4, 2), (9, 2), (0, 7)])
    np.savez(tmp_path / "a.index.npz", corners + 256)
    np.save(tmp_path / "b.index.npy", corners[:3] // 2 + 128)
    (tmp_path / "bags_config.json").write_text('{"extractor": {"class": "sf.ext.Virchow"}}')
    data = read(tmp_path)
    assert [rows.path.name for rows in data.rows.blocks] == ["a.pt", "b.pt"]
    assert_lazy_features(data)
    np.testing.assert_array_equal(data.coords, np.concatenate([corners, corners[:3] // 2]))
    assert data.patch_sizes.tolist() == [512, 256]
    assert data.coord_unit == "px"
    assert data.encoder == "Virchow"


@pytest.fixture
def two_encoders(tmp_path):
    attributes_by_name = {
        "uni/a.h5": {"encoder": "uni_v1"},
        "uni/b.h5": {"savetodir": "/out/20x_256px/features_uni_v1"},
        "conch/a.h5": {"extractor": "STAMP-extract-1.1.1_conch"},
    }
    for name, attributes in attributes_by_name.items():
        with create_hdf5(tmp_path / name) as file:
            file["features"] = X
            file["features"].attrs.update(attributes)
    return tmp_path


def test_options_record_encoder(two_encoders):
    assert read(two_encoders / "uni").options["provenance"] == {"encoder": "uni_v1"}


def test_prediction_rejects_other_encoder(two_encoders):
    options = read(two_encoders / "uni").options
    with pytest.raises(InputError, match=r"trained on .*'uni_v1'.*'conch'.*any_encoder=True"):
        read(two_encoders / "conch", **options)


def test_directory_rejects_mixed_encoders(two_encoders):
    with pytest.raises(InputError, match="different encoders"):
        read(two_encoders)


def test_any_encoder_accepts_mixed_encoders(two_encoders):
    assert len(read(two_encoders, any_encoder=True)) == 3


@pytest.mark.parametrize("layout", TENSOR_LAYOUTS)
@pytest.mark.parametrize("is_legacy_dict", [False, True])
def test_torch_reader_accepts_any_tensor_layout(tmp_path, layout, is_legacy_dict):
    torch = pytest.importorskip("torch")
    tensor = TENSOR_LAYOUTS[layout](torch.from_numpy(X))
    content = {"features": tensor, "name": "a"} if is_legacy_dict else tensor
    torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=not is_legacy_dict)
    expected = tensor.detach().float().reshape(-1, 4)
    np.testing.assert_array_equal(read(tmp_path / "a.pt").X, expected)


def test_torch_reader_does_not_execute_pickle(tmp_path):
    marker_path = tmp_path / "executed"

    class CreatesFileOnLoad:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    pytest.importorskip("torch").save(CreatesFileOnLoad(), tmp_path / "a.pt")
    with pytest.raises(InputError, match="more than tensors"):
        read(tmp_path / "a.pt")
    assert not marker_path.exists()


@pytest.fixture
def dsmil_root(tmp_path):
    """dsmil writes a directory and a table per class, and one table named like the root."""
    root = tmp_path / "lung"
    rows = []
    for label, (name, bag) in enumerate(BAGS.items()):
        path = create_parent(root / f"class{label}/{name}.csv")
        pd.DataFrame(bag).to_csv(path, index=False, float_format="%.4f")
        rows.append(f"datasets/lung/class{label}/{name}.csv,{label}\n")
        (root / f"class{label}.csv").write_text("0,label\n" + rows[-1])
    (root / "lung.csv").write_text("0,label\n" + "".join(rows))
    return root


def test_dsmil_directory_uses_root_table(dsmil_root):
    data = read(dsmil_root)
    np.testing.assert_allclose(data.X, X, atol=1e-4)
    assert data.y.tolist() == [0, 1]
    assert data.source(5) == (dsmil_root / "class1/b.csv", 2)


def test_dsmil_prediction_excludes_empty_file(dsmil_root):
    data = read(dsmil_root)
    pd.DataFrame([]).to_csv(dsmil_root / "class0/none.csv", index=False)
    with pytest.warns(MilcoreWarning, match="empty files"):
        assert read(dsmil_root, **data.options).X.tolist() == data.X.tolist()


def test_directory_format_reads_csv_as_one_bag(dsmil_root):
    data = read(dsmil_root)
    single_bag = read(dsmil_root / "class1/b.csv", format="folder", **data.options)
    assert single_bag.X.tolist() == data.X[5:].tolist()


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_slide_tables_are_aligned_by_column_name(tmp_path, file_format):
    pytest.importorskip("pyarrow")
    for column_step, (name, bag) in zip((1, -1), BAGS.items(), strict=True):
        frame = pd.DataFrame(bag.astype(float)).add_prefix("f")
        frame[["x", "y"]] = COORDS[name]
        frame["tile"] = [f"{name}{index}" for index in range(len(bag))]
        write_frame = getattr(frame.iloc[:, ::column_step], f"to_{file_format}")
        write_frame(tmp_path / f"{name}.{file_format}", index=False)
    with pytest.warns(MilcoreWarning, match="'x', 'y' are read as coordinates"):
        training_data = read(tmp_path, instance="tile")
    for data in (training_data, read(tmp_path, **training_data.options)):
        np.testing.assert_allclose(data.X, X, rtol=1e-12)
        assert data.instance_ids[5] == "b0"
        assert data.coords[5].tolist() == COORDS["b"][0].tolist()


@pytest.mark.parametrize("header", ["", "0,1\n", "u,v\n", "# u,v\n"])
def test_slide_table_header_is_detected(tmp_path, header):
    (tmp_path / "a.csv").write_text(header + "0.5,1\n2,3\n")
    assert read(tmp_path).X.tolist() == [[0.5, 1], [2, 3]]


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_non_finite_float16_error_reports_location(tmp_path, value):
    np.save(tmp_path / "a.npy", np.array([[65504, -65504], [1, value]], "f2"))
    with pytest.raises(InputError, match=r"a.npy, row 2, feature 2"):
        read(tmp_path)


def test_directory_is_indexed_without_loading(tmp_path):
    bag = np.ones((500, 256), np.float32)
    for index in range(40):
        np.save(tmp_path / f"{index}.npy", bag)
    tracemalloc.start()
    shape = read(tmp_path).bags[::2][3:9][2].shape
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shape == bag.shape
    assert peak_bytes < 40 * bag.nbytes / 5


def test_fit_from_disk_matches_fit_from_memory(tmp_path):
    y = np.arange(12) % 2
    bags = np.random.default_rng(1).normal(size=(12, 6, 3))
    bags[:, 0, 0] += 5 * y
    for index, bag in enumerate(bags):
        np.save(tmp_path / f"{index:02}.npy", bag)
    disk_model = MILClassifier(random_state=0).fit(read(tmp_path).bags, y)
    memory_model = MILClassifier(random_state=0).fit(bags, y)
    assert np.abs(memory_model.coef_).max() > 0.1
    np.testing.assert_allclose(disk_model.coef_, memory_model.coef_, atol=1e-6)
