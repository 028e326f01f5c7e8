"""The README and the manual run as written, and milcore works when installed from a wheel."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NUMBER_PATTERN = r"-?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?"


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def parametrize_pages_with(language):
    pages = [page for page in PAGES if find_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run_process(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_in_new_environment(source, directory):
    """Install only milcore, reusing this environment's dependencies; return the CLI's path."""
    run_process(sys.executable, "-m", "venv", "--without-pip", directory)
    paths = {"base": str(directory), "platbase": str(directory)}
    site, scripts = (Path(sysconfig.get_path(p, "venv", paths)) for p in ("purelib", "scripts"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    run_process(scripts / "python", "-m", "pip", "install", *options, source)
    import_script = (
        "import milcore, milcore_solvers; print(milcore.__file__, milcore_solvers.__file__)"
    )
    assert run_process(scripts / "python", "-c", import_script, cwd=directory).count(str(site)) == 2
    return scripts / "milcore"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return os.environ | {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("numba"))}


@pytest.fixture(scope="module")
def wheel_cli(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    # This builds the sdist, and then the wheel from the sdist.
    run_process(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, ROOT)
    return install_in_new_environment(next(directory.glob("*.whl")), directory / "environment")


@parametrize_pages_with("python")
def test_manual_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for number, block in enumerate(find_code_blocks(page, "python"), 1):
        exec(compile(block, f"{page.name}, example {number}", "exec"), namespace)


@pytest.mark.xdist_group("wheel")
@parametrize_pages_with("console")
def test_manual_console_examples_run_from_wheel(page, wheel_cli, environment, tmp_path):
    for step in "".join(find_code_blocks(page, "console")).split("$ ")[1:]:
        command, _, expected_output = step.partition("\n")
        program, *arguments = shlex.split(command, comments=True)
        assert program == "milcore"
        output = run_process(wheel_cli, *arguments, cwd=tmp_path, env=environment)
        assert re.fullmatch(make_output_pattern(expected_output), " ".join(output.split())), (
            f"{command}\n{output}"
        )


def make_output_pattern(expected_output):
    """Return a regex for the output in the manual. Numbers may differ; "..." matches anything."""
    text = " ".join(expected_output.split()) or "..."
    pattern = ""
    # The capturing group puts the wildcards and numbers at the odd indices.
    for index, token in enumerate(re.split(rf"(\.\.\.|{NUMBER_PATTERN})", text)):
        if index % 2 == 0:
            pattern += re.escape(token)
        elif token == "...":
            pattern += ".*"
        else:
            pattern += NUMBER_PATTERN
    return pattern.replace("\\ .*", ".*")


def test_output_pattern_checks_every_line():
    pattern = make_output_pattern("id,label\nm1,yes 0.25\n...\n")
    assert re.fullmatch(pattern, "id,label m1,yes -1e-05 m2,no 3")
    assert not re.fullmatch(pattern, "id,label m1,no 0.25 m2,no 3")


@pytest.mark.xdist_group("wheel")
def test_demo_runs_from_wheel(wheel_cli, environment, tmp_path):
    assert "accuracy" in run_process(wheel_cli, "demo", cwd=tmp_path, env=environment)


def test_demo_runs_from_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    command = install_in_new_environment(f"git+{ROOT.as_uri()}", tmp_path / "environment")
    assert "accuracy" in run_process(command, "demo", cwd=tmp_path)


def test_plugin_discovery_imports_no_heavy_library():
    code = "import sys, milcore; milcore.solvers(); print(*sys.modules)"
    loaded = set(run_process(sys.executable, "-c", code).split())
    assert "milcore_solvers.working_set" in loaded
    assert not loaded & {"cvxpy", "osqp", "numba", "sklearn", "pandas"}
