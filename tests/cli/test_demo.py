"""`milcore demo`."""

from pathlib import Path


def test_demo_finds_digit(run_cli):
    summary = run_cli("demo --json --plot digits.png").json
    assert summary["accuracy"] > 0.85
    assert summary["witness_accuracy"] > 0.85
    assert Path("digits.png").read_bytes().startswith(b"\x89PNG")


def test_demo_write_does_not_overwrite_user_file(get_cli_error):
    Path("new.csv").write_text("user data")
    assert "new.csv exists" in get_cli_error("demo --write .")
    assert [path.read_text() for path in Path().iterdir()] == ["user data"]


def test_demo_cohort_overwrites_unmodified_samples(run_cli, external_table):
    run_cli("demo --cohort .")


def test_demo_cohort_does_not_overwrite_edited_workbook(get_cli_error, external_table):
    external_table[:5].to_excel("external.xlsx", index=False)
    assert "external.xlsx exists" in get_cli_error("demo --cohort .")
