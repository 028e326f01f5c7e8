"""Help, usage errors, warnings, signals and progress."""

import os
import signal
import subprocess
import sys

import pytest

import milcore
from milcore.cli import main

TRAINING_DATA = "train.csv --bag molecule --label active"
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and signals")


def start_cli_process(command, **popen_options):
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    argv = [sys.executable, "-m", "milcore", *command.split()]
    return subprocess.Popen(argv, **defaults | popen_options)


def restore_sigint_handler():
    """The test run may be a background job, in which SIGINT is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize(
    "subcommand",
    ["", "fit", "predict", "explain", "evaluate", "compare", "inspect", "plugins", "demo"],
)
def test_help_has_example(subcommand, run_cli):
    examples = run_cli(f"{subcommand} --help").stdout.partition("Example")[2]
    assert f"  milcore {subcommand}" in examples


def test_help_imports_no_numerical_library():
    code = "import sys, milcore.cli as c; c.main(['fit', '--help']); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "typer" in modules
    assert not modules & {"numpy", "scipy", "pandas", "sklearn", "numba", "cvxpy", "osqp"}


def test_version_prints_package_version(run_cli):
    assert run_cli("--version").stdout == f"milcore {milcore.__version__}\n"


def test_unknown_option_is_usage_error(run_cli):
    assert "No such option" in run_cli("fit --bagg x", expected_exit_code=2).stderr


@pytest.mark.parametrize("option", ["--slide slide", "--sensitivity 0.9", "-C 2", "--no-header"])
def test_repeated_single_value_option_is_usage_error(option, run_cli):
    result = run_cli(f"fit slides -o m {option} {option}", expected_exit_code=2)
    assert "more than once" in result.stderr


@pytest.mark.parametrize("subcommand", ["fit -o x", "evaluate"])
def test_warning_is_printed_once_on_one_line(subcommand, run_cli, molecule_files):
    (line,) = run_cli(f"{subcommand} {TRAINING_DATA} -C 1e-9").stderr.splitlines()
    assert line.startswith("milcore: warning: ")
    assert "near 0" in line


@requires_posix
def test_closed_pipe_prints_nothing():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with start_cli_process("plugins", stdout=write_descriptor) as process:
        os.close(write_descriptor)
        assert process.stderr.read() == ""
        assert process.wait() == 1


@requires_posix
def test_sigint_prints_nothing(tmp_path):
    fifo_path = tmp_path / "fifo"
    os.mkfifo(fifo_path)
    process = start_cli_process("inspect fifo", preexec_fn=restore_sigint_handler)
    with process, fifo_path.open("w"):
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == ""
        assert process.wait() == 130


def test_progress_is_hidden_without_terminal(run_cli, molecule_files):
    assert run_cli(f"fit {TRAINING_DATA} -o x").stderr == ""


def test_progress_is_shown_on_terminal(molecule_files, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True, raising=False)
    assert main(f"fit {TRAINING_DATA} -o x --json".split()) == 0
    assert "fitting" in capsys.readouterr().err
