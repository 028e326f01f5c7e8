"""A table of instances whose labels are in a clinical table."""

import pytest

from milcore.io import read
from milcore.utils import InputError

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

INSTANCE_TABLE = "slide_id,label,f\ns1,9,1\ns2,9,2\ns3,9,3\ns1,9,4\n"


@pytest.fixture
def instances(write_file):
    return write_file(INSTANCE_TABLE)


@pytest.fixture
def instances_with_unlisted_bag(write_file):
    return write_file(INSTANCE_TABLE + "s4,9,5\n")


@pytest.fixture
def clinical(write_file):
    text = "case_id;slide_id;label;age\np1;S1.svs;1;47,5\np2;s2;0;61\np1;s3;1;\n"
    return write_file(text, "clinical.csv")


@pytest.fixture
def patient_bags(instances, clinical):
    return read(instances, labels=clinical, bag="case_id", extra="age")


def test_join_takes_labels_from_clinical_table(instances, clinical):
    data = read(instances, labels=clinical, bag="slide_id")
    assert data.ids.tolist() == ["s1", "s2", "s3"]
    assert data.y.tolist() == [1, 0, 1]
    assert data.X.tolist() == [[1], [4], [2], [3]]
    assert data.patients.tolist() == ["p1", "p2", "p1"]


def test_slide_prediction_needs_no_clinical_table(instances, clinical, write_file):
    options = read(instances, labels=clinical, bag="slide_id").options
    assert read(write_file("f,slide_id\n7,n\n", "new.csv"), **options).X.tolist() == [[7]]


def test_join_merges_slides_by_clinical_column(patient_bags):
    assert patient_bags.ids.tolist() == ["p1", "p2"]
    assert patient_bags.extra["age"].tolist() == [47.5, 61]
    row_slides = [patient_bags.slides[index] for index in patient_bags.slide_index]
    assert row_slides == ["s1", "s3", "s1", "s2"]


def test_patient_prediction_uses_clinical_table(instances, clinical, patient_bags):
    assert read(instances, labels=clinical, **patient_bags.options).ids.tolist() == ["p1", "p2"]


def test_patient_prediction_requires_clinical_table(instances, patient_bags):
    with pytest.raises(InputError, match="each_slide=True"):
        read(instances, **patient_bags.options)


def test_each_slide_makes_one_bag_per_slide(instances, patient_bags):
    data = read(instances, each_slide=True, **patient_bags.options)
    assert data.ids.tolist() == ["s1", "s2", "s3"]


def test_join_rejects_bag_without_row(instances_with_unlisted_bag, clinical):
    with pytest.raises(InputError, match=r"bag s4 has no row.*skip_missing=True"):
        read(instances_with_unlisted_bag, labels=clinical, bag="slide_id")


def test_skip_missing_excludes_bag_without_row(instances_with_unlisted_bag, clinical):
    data = read(instances_with_unlisted_bag, labels=clinical, bag="slide_id", skip_missing=True)
    assert len(data) == 3
    assert data.left_out == {"bags without a row": ("s4",)}


def test_unlabelled_keeps_bag_without_row(instances_with_unlisted_bag, clinical):
    data = read(instances_with_unlisted_bag, labels=clinical, bag="slide_id", unlabelled=True)
    assert data.y.tolist() == [1, 0, 1, None]


def test_join_rejects_column_absent_from_both_tables(instances, clinical):
    with pytest.raises(InputError, match=r"neither .* has a column 'grade'"):
        read(instances, labels=clinical, bag="slide_id", label="grade", ignore="label")
