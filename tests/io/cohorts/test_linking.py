"""How the rows of clinical tables are matched to slides."""

import json

import numpy as np
import pytest

from milcore.io import read
from milcore.utils import InputError, MilcoreWarning

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

PATIENT_TABLE = "PATIENT,status,age\np2,MSS,61\np1,MSI-H,47.5\n"
SLIDE_TABLE = "FILENAME,PATIENT\na.h5,p1\nb.h5,p2\nc.h5,p1\n"
TIED_KEYS_TABLE = "case_id,slide_id,label\n1,2,b\n2,1,a\n"
INCOMPLETE_COHORTS = [
    ("a b", "absent,1,5\n,1,5\n", {"rows without a file": ("absent", "line 5")}),
    ("a b c", "", {"files without a row": ("c.npy",)}),
    ("a b c", "c,NA,5\n", {"missing labels": ("c",)}),
    ("a b c", "c,1,[Not Available]\n", {"missing 'age'": ("c",)}),
    ("a b", "empty,1,5\n", {"empty files": ("empty.npy",)}),
]


def get_slide_labels(data):
    """Return each slide's label, by the index with which `write_slides` filled the slide."""
    row_labels = np.repeat(data.y, np.diff(data.offsets))
    return dict(zip(data.X[:, 0].tolist(), row_labels.tolist(), strict=True))


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        ("a b", r"/scans/a.svs C:\scans\b.ome.tiff"),
        ("a.svs b.ome", "a b.tif"),
        ("a b", "A.SVS B"),
        ("001 012", "1 12.0"),
        ("1 2", "001 2.svs"),
        ("1.1 1.2", "1.1 1.2"),
        ("007 7", "007 7"),
        ("a A", "a A"),
        ("T-01.9F3E T-02.77AB", "T-01 t-02"),
        ("x/a y/a", "data/x/a.svs y/a"),
        ("e\u0301 b", "\xe9 b.kfb"),
    ],
)
def test_ids_match_file_name_variants(write_slides, write_file, files, ids):
    first_id, second_id = ids.split()
    table = write_file(f"slide,label\n{second_id},no\n{first_id},yes\n")
    assert get_slide_labels(read(write_slides(files), labels=table)) == {0: "yes", 1: "no"}


@pytest.mark.parametrize(
    ("files", "ids", "message"),
    [
        ("01 001 b", "1 b", "matches '001.npy', '01.npy'"),
        ("x/a y/a b", "a b", "matches 'x/a.npy', 'y/a.npy'"),
        ("ab c", "AB Ab c", "so does another row"),
        ("007 b", "007 7 b", "bag '7' has no file"),
        ("x/a b", "x/a y/a b", "bag 'y/a' has no file"),
        ("slide_01 other", "slide-1 other", "nearest is 'slide_01.npy'.*skip_missing=True"),
        ("s_1 s_2", "s-1 s-2", "2 of 2 rows have none.*nearest is 's_1.npy'.*slide"),
    ],
)
def test_ambiguous_or_unmatched_id_is_rejected(write_slides, write_file, files, ids, message):
    table = write_file("slide,label\n" + "".join(f"{slide_id},1\n" for slide_id in ids.split()))
    with pytest.raises(InputError, match=message):
        read(write_slides(files), labels=table)


def test_key_is_column_with_most_matches(write_slides, write_file):
    table = write_file("case_id,slide_id,label\n1,3,c\n1,1,a\n2,2,b\n")
    data = read(write_slides("1 2 3"), labels=table)
    assert get_slide_labels(data) == {0: "a", 1: "b", 2: "c"}
    assert data.patient_column == "case_id"
    assert data.patients.tolist() == ["1", "1", "2"]


@pytest.mark.parametrize("options", [{}, {"bag": "case_id"}])
def test_conflicting_keys_are_rejected(write_slides, write_file, options):
    with pytest.raises(InputError, match=r"'case_id' and 'slide_id'.*slide"):
        read(write_slides("1 2"), labels=write_file(TIED_KEYS_TABLE), **options)


@pytest.mark.parametrize("option", ["slide", "bag"])
def test_option_selects_among_conflicting_keys(write_slides, write_file, option):
    data = read(write_slides("1 2"), labels=write_file(TIED_KEYS_TABLE), **{option: "slide_id"})
    assert get_slide_labels(data) == {0: "a", 1: "b"}


def test_equivalent_keys_are_accepted(write_slides, write_file):
    table = write_file("slide,file,label\n2,2.svs,b\n1,1.svs,a\n")
    assert get_slide_labels(read(write_slides("1 2"), labels=table)) == {0: "a", 1: "b"}


@pytest.mark.parametrize("header", ["0,label\n", "0,1\n", ",status\n", "Study\n\nid,status\n", ""])
def test_clinical_header_is_detected(write_slides, write_file, header):
    data = read(write_slides("a b"), labels=write_file(header + "b,0\na,1\n"))
    assert get_slide_labels(data) == {0: 1, 1: 0}


@pytest.fixture
def directory(write_slides):
    return write_slides("a b c")


@pytest.fixture
def patient_bags(directory, write_file):
    table = write_file("case_id,slide_id,label\np1,a,1\np2,b,0\np1,c,\n")
    return read(directory, labels=table, bag="case_id", extra="case_id")


@pytest.fixture
def patient_options(patient_bags):
    return json.loads(json.dumps(patient_bags.options))


def test_bag_option_merges_patient_slides(patient_bags):
    assert patient_bags.ids.tolist() == ["p1", "p2"]
    assert patient_bags.y.tolist() == [1, 0]
    assert patient_bags.X[:, 0].tolist() == [0, 0, 2, 2, 1, 1]
    assert patient_bags.offsets.tolist() == [0, 4, 6]


def test_merged_bag_records_slide_of_each_row(patient_bags, directory):
    assert [patient_bags.slides[index] for index in patient_bags.slide_index] == [*"aaccbb"]
    assert patient_bags.source(3) == (directory / "c.npy", 2)


def test_patient_prediction_rejects_slide_without_row(directory, patient_options, write_file):
    table = write_file("slide_id,case_id\nc,q\nb,q\n", "new.csv")
    with pytest.raises(InputError, match=r"a.npy has no row.*skip_missing=True"):
        read(directory, labels=table, **patient_options)


def test_patient_prediction_skips_slide_without_row(directory, patient_options, write_file):
    table = write_file("slide_id,case_id\nc,q\nb,q\n", "new.csv")
    data = read(directory, labels=table, skip_missing=True, **patient_options)
    assert data.ids.tolist() == ["q"]


def test_patient_prediction_requires_table(directory, patient_options):
    with pytest.raises(InputError, match=r"slides of each 'case_id'.*labels=FILE.*each_slide=True"):
        read(directory, **patient_options)


def test_each_slide_makes_one_bag_per_file(directory, patient_options):
    with pytest.warns(MilcoreWarning, match="each slide is a bag.*labels"):
        data = read(directory, each_slide=True, **patient_options)
    assert data.ids.tolist() == ["a", "b", "c"]


def test_patient_prediction_accepts_single_file(directory, patient_options):
    assert read(directory / "a.npy", **patient_options).ids.tolist() == ["a"]


@pytest.mark.parametrize("is_empty", [False, True])
def test_patient_prediction_rejects_partial_bag(directory, write_file, is_empty):
    table = write_file("slide,patient,label\na,p,1\nb,q,0\nc,p,1\n")
    options = read(directory, labels=table, bag="patient").options
    (directory / "c.npy").unlink()
    if is_empty:
        (directory / "c.npy").touch()
    with pytest.raises(InputError, match=r"\bc\b.*skip_missing"):
        read(directory, labels=table, **options)


def test_patient_prediction_skips_patient_without_files(directory, write_file):
    table = write_file("slide,patient,label\na,p,1\nb,q,0\nc,p,1\n")
    options = read(directory, labels=table, bag="patient").options
    (directory / "b.npy").unlink()
    assert read(directory, labels=table, **options).ids.tolist() == ["p"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("p1,a,1\np1,b,0\n", "bag 'p1' has '1' at line 2 and '0' at line 3"),
        ("p1,a,1\np2,a,1\np3,b,0\n", "file 'a.npy' has 'p1' at line 2 and 'p2' at line 3"),
        ("p1,a,1\n,b,0\n", "line 3, column 'case_id' is empty.*skip_missing=True"),
    ],
)
def test_merge_conflict_reports_location(write_slides, write_file, rows, message):
    table = write_file("case_id,slide_id,label\n" + rows)
    with pytest.raises(InputError, match=message):
        read(write_slides("a b"), labels=table, bag="case_id")


@pytest.fixture(params=["patients first", "slides first"])
def two_tables(request, write_file):
    paths = [write_file(PATIENT_TABLE, "patients.csv"), write_file(SLIDE_TABLE, "slides.csv")]
    return paths if request.param == "patients first" else paths[::-1]


def test_patient_table_joins_to_slide_table(directory, two_tables):
    data = read(directory, labels=two_tables, label="status", extra="age")
    assert get_slide_labels(data) == {0: "MSI-H", 1: "MSS", 2: "MSI-H"}
    assert data.extra["age"].tolist() == [47.5, 61, 47.5]
    assert data.patients.tolist() == ["p1", "p2", "p1"]


def test_slides_option_merges_by_patient(directory, two_tables):
    labels, slides = two_tables
    data = read(directory, labels=labels, slides=slides, label="status", bag="patient")
    assert data.ids.tolist() == ["p1", "p2"]
    assert data.y.tolist() == ["MSI-H", "MSS"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("n,patient,file\n1,p2,a\n2,p1,b\n", "n,case_id,label\n1,p1,no\n2,p2,yes\n"),
        ("who,file\np2,a\np1,b\n", "name,label\np1,no\np2,yes\n"),
        ("case_id,file\np,a\np,b\n", "case_id,file,label\np,b,no\np,a,yes\n"),
    ],
)
def test_table_join_selects_key_columns(write_slides, write_file, first, second):
    tables = [write_file(first, "first.csv"), write_file(second, "second.csv")]
    assert get_slide_labels(read(write_slides("a b"), labels=tables)) == {0: "yes", 1: "no"}


def test_tables_with_same_columns_are_concatenated(directory, write_file):
    tables = [write_file("id,y\nc,1\n", "one.csv"), write_file("ID,y\na,0\nb,1\n", "two.csv")]
    data = read(directory, labels=tables)
    assert list(get_slide_labels(data).items()) == [(2, 1), (0, 0), (1, 1)]


@pytest.mark.parametrize("text", ["a,1,\nb,0,\n", "slide,case\na,1\nb,0\n"])
def test_only_other_column_is_label(write_slides, write_file, text):
    data = read(write_slides("a b"), labels=write_file(text))
    assert get_slide_labels(data) == {0: 1, 1: 0}
    assert data.patients is None


@pytest.fixture
def mismatched_tables(write_file):
    return [
        write_file(PATIENT_TABLE + "p9,MSS,3\n", "patients.csv"),
        write_file(SLIDE_TABLE + "d.h5,p4\n", "slides.csv"),
    ]


def test_table_join_rejects_unmatched_rows(write_slides, mismatched_tables):
    message = r"patients.csv has rows without a file.*'p9'.*skip_missing"
    with pytest.raises(InputError, match=message):
        read(write_slides("a b c d"), labels=mismatched_tables, label="status")


def test_table_join_skip_missing_records_both_sides(write_slides, mismatched_tables):
    directory = write_slides("a b c d")
    data = read(directory, labels=mismatched_tables, label="status", skip_missing=True)
    assert data.left_out == {"rows without a file": ("p9",), "missing labels": ("d",)}


@pytest.fixture
def workbook_path(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["Exported for the study; see the other sheets"])
    patients = workbook.create_sheet("Patients")
    for row in ["Outcomes"], [], ["Case ID", "pIC50", "event"], [7, 6.25, True], [8, "5,5", False]:
        patients.append(row)
    scans = workbook.create_sheet("Scans")
    for row in ["case_id", "scan"], [7, 1], [None, 2.0], [8, 3]:
        scans.append(row)
    scans.merge_cells("A2:A3")
    workbook.save(tmp_path / "clinical.xlsx")
    return tmp_path / "clinical.xlsx"


def test_workbook_sheets_are_joined(write_slides, workbook_path):
    directory = write_slides("001 002 003")
    data = read(directory, labels=workbook_path, label="pic50", extra="event", bag="case_id")
    assert get_slide_labels(data) == {0: 6.25, 1: 6.25, 2: 5.5}
    assert data.ids.tolist() == ["7", "8"]
    assert data.extra["event"].tolist() == [1, 0]


def test_unknown_sheet_error_lists_sheets(write_slides, workbook_path):
    with pytest.raises(InputError, match="'Cases', only 'Sheet', 'Patients', 'Scans'"):
        read(write_slides("001"), labels=workbook_path, sheet="Cases")


@pytest.fixture(params=INCOMPLETE_COHORTS)
def incomplete_cohort(request, write_slides, write_file):
    files, rows, expected_exclusions = request.param
    directory = write_slides(files)
    if "empty" in rows:
        np.save(directory / "empty.npy", np.empty((0, 3)))
    return directory, write_file("slide,label,age\na,1,50\nb,0,60\n" + rows), expected_exclusions


def test_incomplete_cohort_is_rejected(incomplete_cohort):
    directory, table, _ = incomplete_cohort
    with pytest.raises(InputError, match="skip_missing=True"):
        read(directory, labels=table, extra="age")


def test_skip_missing_excludes_incomplete_examples(incomplete_cohort):
    directory, table, expected_exclusions = incomplete_cohort
    with pytest.warns(MilcoreWarning, match=next(iter(expected_exclusions))):
        data = read(directory, labels=table, extra="age", skip_missing=True)
    assert data.left_out == expected_exclusions
    assert get_slide_labels(data) == {0: 1, 1: 0}
    assert data.y.dtype == int
    assert data.extra["age"].tolist() == [50, 60]


def test_prediction_excludes_empty_files(write_slides):
    directory = write_slides("a c")
    np.save(directory / "b.npy", np.array([]))
    (directory / "d.npy").touch()
    data = read(directory, features=3)
    assert data.ids.tolist() == ["a", "c"]
    assert data.left_out == {"empty files": ("b.npy", "d.npy")}
