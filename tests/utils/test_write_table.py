"""`write_table` on a device."""

import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no /dev/stdout")
def test_write_table_to_stdout_appends_to_redirected_log(tmp_path):
    log_path = tmp_path / "job.log"
    log_path.write_text("earlier\n")
    code = (
        "from milcore.io import write_table; "
        "print(1); write_table('/dev/stdout', 'a', '+'); print(2)"
    )
    with log_path.open("a") as log:
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    assert log_path.read_text() == "earlier\n1\na\n+\n2\n"
