"""Clinical tables in the layouts of TCGA, the GDC, cBioPortal, ChEMBL and dsmil."""

import json

import pandas as pd
import pytest

from milcore.io import read
from milcore.utils import InputError, Option

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

UUID = "9F3E77AB-AAAA-4BBB-8CCC-DDDDEEEEFFFF"
PATIENT_A = "TCGA-A1-0001"
PATIENT_B = "TCGA-B2-0002"
SLIDE_NAMES = (
    f"{PATIENT_A}-01Z-00-DX1.{UUID} {PATIENT_B}-01Z-00-DX1.{UUID} {PATIENT_A}-01Z-00-DX2.{UUID}"
)
SLIDES_WITH_NORMAL = f"{PATIENT_A}-01A-01-TS1 {PATIENT_A}-11A-01-TS1 {PATIENT_B}-06A-01-TS1"
PATIENT_TABLE = f"case_id,label\n{PATIENT_A},1\n{PATIENT_B},0\n"
TRAIN_TEST_TABLE = ",train,train_label,test,test_label\n0,a,0,d,1\n1,b,1,e,0\n2,c,0,,\n"
CHEMBL = """"Molecule ChEMBL ID";"Standard Relation";"Standard Value";"Standard Units"
"a";"'='";"10.5";"nM"
"a";"'='";"0.0295";"uM"
"b";"'>'";"10000";"nM"
"c";"'='";"7";"nM"
"""
# Each registry's table, and its patient, event and time columns.
REGISTRIES = {
    "gdc": (
        "cases.case_id\tcases.submitter_id\tdemographic.vital_status\tdeath\tseen\ttreatment\n"
        f"u1\t{PATIENT_A}\tDead\t300\t'--\tdrug\nu1\t{PATIENT_A}\tDead\t300\t'--\tradiation\n"
        f"u2\t{PATIENT_B}\tAlive\t'--\t900\tdrug\nu2\t{PATIENT_B}\tAlive\t'--\t'--\tradiation\n",
        ("cases.submitter_id", "demographic.vital_status=Dead", ["death", "seen"]),
    ),
    "tcga": (
        "bcr_patient_barcode\tvital_status\tdeath_days_to\tlast_contact_days_to\n"
        "bcr_patient_barcode\tvital_status\tdays_to_death\tdays_to_last_followup\n"
        "CDE_ID:2003301\tCDE_ID:5\tCDE_ID:3165475\tCDE_ID:3008273\n"
        f"{PATIENT_A}\tDead\t300\t[Not Available]\n{PATIENT_B}\tAlive\t[Not Applicable]\t900\n",
        ("bcr_patient_barcode", "vital_status=Dead", ["death_days_to", "last_contact_days_to"]),
    ),
    "cbioportal": (
        "#Patient Identifier\tOS status\tOS days\n#Its id\tAlive or not\tDays\n"
        "#STRING\tSTRING\tNUMBER\n#1\t1\t1\n"
        f"PATIENT_ID\tOS_STATUS\tOS_DAYS\n{PATIENT_A}\t1:DECEASED\t300\n{PATIENT_B}\t0:LIVING\t900\n",
        ("PATIENT_ID", "OS_STATUS", "OS_DAYS"),
    ),
}


def get_first_slides(data):
    """Return the index of each bag's first slide, with which `write_slides` filled it."""
    return data.X[data.offsets[:-1], 0].tolist()


@pytest.fixture(params=REGISTRIES)
def registry(request, write_slides, write_file):
    """The slide directory, the patient column and the other options of `read`."""
    text, (patient, event, time) = REGISTRIES[request.param]
    options = {"labels": write_file(text, "c.txt"), "event": event, "time": time}
    return write_slides(SLIDE_NAMES), patient, options


def test_registry_patients_match_slides_by_prefix(registry):
    directory, patient_column, options = registry
    data = read(directory, bag=patient_column, **options)
    assert data.ids.tolist() == [PATIENT_A, PATIENT_B]
    assert data.y.tolist() == [(True, 300), (False, 900)]
    assert data.X[:, 0].tolist() == [0, 0, 2, 2, 1, 1]


def test_registry_options_apply_to_new_data(registry):
    directory, patient_column, options = registry
    data = read(directory, bag=patient_column, **options)
    saved_options = json.loads(json.dumps(data.options))
    assert read(directory, labels=options["labels"], **saved_options).y.tolist() == data.y.tolist()
    assert read(directory, **saved_options).bags.sizes.tolist() == [4, 2]


def test_registry_barcodes_define_groups_and_sites(registry):
    directory, _, options = registry
    data = read(directory, **options)
    assert data.groups.tolist() == [0, 0, 1]
    assert data.sites.tolist() == ["A1", "A1", "B2"]


@pytest.mark.parametrize("bag", [None, "case_id"])
def test_patient_row_rejects_normal_tissue(write_slides, write_file, bag):
    with pytest.raises(InputError, match=f"{PATIENT_A}-11A.*normal tissue"):
        read(write_slides(SLIDES_WITH_NORMAL), labels=write_file(PATIENT_TABLE), bag=bag)


@pytest.mark.parametrize("bag", [None, "case_id"])
def test_skip_missing_excludes_normal_tissue(write_slides, write_file, bag):
    directory = write_slides(SLIDES_WITH_NORMAL)
    data = read(directory, labels=write_file(PATIENT_TABLE), bag=bag, skip_missing=True)
    assert get_first_slides(data) == [0, 2]
    assert list(data.left_out) == ["files of normal tissue"]


def test_sample_row_labels_normal_tissue(write_slides, write_file):
    table = write_file(f"sample,label\n{PATIENT_A}-01,1\n{PATIENT_A}-11,0\n{PATIENT_B}-06,1\n")
    assert read(write_slides(SLIDES_WITH_NORMAL), labels=table).y.tolist() == [1, 0, 1]


def test_patient_row_labels_cohort_of_only_normal_tissue(write_slides, write_file):
    directory = write_slides(f"{PATIENT_A}-11A-01-TS1 {PATIENT_B}-11A-01-TS1")
    assert read(directory, labels=write_file(PATIENT_TABLE)).y.tolist() == [1, 0]


def test_barcodes_override_per_slide_case_ids(write_slides, write_file):
    rows = "".join(f"{name},{name[:23]}x,1\n" for name in SLIDE_NAMES.split())
    data = read(write_slides(SLIDE_NAMES), labels=write_file("slide_id,case_id,label\n" + rows))
    assert data.patients.tolist() == [PATIENT_A, PATIENT_B, PATIENT_A]
    assert data.groups.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        ("P1 P2", ["P1", "P2.relapse"]),
        ("P1 P2.relapse", ["P1", "P2"]),
        ("P1_a P20_a", ["P1", "P2"]),
        (f"{PATIENT_A}-01Z-00-DX1 {PATIENT_B}-11A-01-TS1", [f"{PATIENT_A}-01", f"{PATIENT_B}-01"]),
    ],
)
def test_id_does_not_match_other_sample(write_slides, write_file, files, ids):
    table = write_file("sample,label\n" + "".join(f"{sample_id},1\n" for sample_id in ids))
    data = read(write_slides(files), labels=table, skip_missing=True)
    assert get_first_slides(data) == [0]
    assert data.left_out["rows without a file"] == (ids[1],)


def test_sample_id_takes_precedence_over_patient_id(write_slides, write_file):
    rows = f"{PATIENT_A},{PATIENT_A}-01,1\n{PATIENT_B},{PATIENT_B}-01,0\n"
    table = write_file("PATIENT_ID,SAMPLE_ID,label\n" + rows)
    names = f"{PATIENT_A}-01Z-00-DX1 {PATIENT_B}-01Z-00-DX1 {PATIENT_B}-11A-01-TS1"
    assert get_first_slides(read(write_slides(names), labels=table, skip_missing=True)) == [0, 1]


@pytest.mark.parametrize("ids", [("b", "a"), ("b/features.npy", "scans/a/features")])
def test_directory_name_identifies_slide(write_slides, write_file, ids):
    table = write_file(f"slide,label\n{ids[0]},0\n{ids[1]},1\n")
    data = read(write_slides("a/features b/features"), labels=table)
    assert data.ids.tolist() == ["b", "a"]
    assert get_first_slides(data) == [1, 0]


def test_label_column_selects_its_slide_column(write_slides, write_file):
    table = write_file(TRAIN_TEST_TABLE)
    data = read(write_slides("a b c d e"), labels=table, label="test_label", skip_missing=True)
    assert get_first_slides(data) == [3, 4]
    assert data.y.tolist() == [1, 0]


def test_label_column_rejects_other_slide_column(write_slides, write_file):
    directory = write_slides("a b c d e")
    table = write_file(TRAIN_TEST_TABLE)
    with pytest.raises(InputError) as error:
        read(directory, labels=table, slide="train", label="test_label", skip_missing=True)
    assert Option("slide", "test") in error.value.options


def test_train_test_table_provides_labels_and_split(write_slides, write_file):
    table = write_file(TRAIN_TEST_TABLE)
    data = read(write_slides("a b c d e"), labels=table, split=table)
    assert get_first_slides(data) == [0, 1, 2, 3, 4]
    assert data.y.tolist() == [0, 1, 0, 1, 0]
    assert data.splits[0].tolist() == ["train"] * 3 + ["test"] * 2


@pytest.fixture(params=["directory", "instance table"])
def read_chembl(request, write_slides, write_file):
    if request.param == "directory":
        path = write_slides("a b c")
    else:
        path = write_file("Molecule ChEMBL ID,f\na,1\nb,2\nc,3\na,4\n")
    table = write_file(CHEMBL, "c.csv")

    def read_with_options(**options):
        roles = {"bag": "Molecule ChEMBL ID", "label": "Standard Value"}
        return read(path, labels=table, average=True, **roles, **options)

    return read_with_options


def test_chembl_requires_role_for_relation_column(read_chembl):
    with pytest.raises(InputError) as error:
        read_chembl()
    assert Option("relation", "Standard Relation") in error.value.options


def test_chembl_keeps_relations_and_converts_units(read_chembl):
    data = read_chembl(relation="Standard Relation")
    assert data.y.tolist() == [20, 10000, 7]
    assert data.relation.tolist() == ["=", ">", "="]


def test_chembl_relation_column_may_be_ignored(read_chembl):
    assert read_chembl(ignore="Standard Relation").relation is None


def test_clinical_table_may_be_parquet(write_slides, tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"slide": ["b", "a"], "y": [1.234, None], "tags": [[1], [2, 3]]})
    frame.set_index("slide").to_parquet(tmp_path / "c.parquet")
    data = read(write_slides("a b"), labels=tmp_path / "c.parquet", label="y", unlabelled=True)
    assert get_first_slides(data) == [1, 0]
    assert data.y.tolist() == [1.234, None]
