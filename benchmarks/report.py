"""The size of the HTML reports for 1,000 slides with thumbnails, and the time that they add.

`real` is the 958 lung slides of TCGA, on synthetic grids. `large` is 1,000 generated slides of
2,500 patches. Times are CPU seconds. The first report includes the import of matplotlib, as each
run of the CLI does.
"""

import io
import os
import tempfile
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import pandas as pd
from PIL import Image

from _common import load_dataset, parse_arguments, print_table
from _timing import CallTimer
from milcore import cli, report

SLIDE_COUNT = 1000
PATCH_SIZE = 256
# Each command's arguments, and the function that writes its report.
COMMANDS = {
    "evaluate": ("evaluate slides --labels labels.csv", "write_report"),
    "predict": ("predict model slides", "write_prediction_report"),
}


def iter_real_slides():
    data = load_dataset("real/tcga_lung")
    if data is not None:
        bags = np.split(data["X"], np.flatnonzero(np.diff(data["bag"])) + 1)
        yield from zip(data["bag_name"], bags, data["y"], strict=True)


def iter_large_slides():
    rng = np.random.default_rng(0)
    for index in range(SLIDE_COUNT):
        label = index % 2
        bag = rng.standard_normal((2500, 16))
        bag[:100, :4] += 1.5 * label
        yield f"s{index}", bag, label


COHORTS = {"real": iter_real_slides, "large": iter_large_slides}


def write_cohort(slides):
    """Write features, thumbnails and labels to the working directory; return the slide count."""
    Path("slides").mkdir()
    Path("thumbnails").mkdir()
    noise = np.random.default_rng(0).normal(size=(200, 200, 1))
    pixels = (30 * noise + [214, 140, 190]).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).resize((1000, 1000)).save("tissue.jpg")
    rows = []
    for name, bag, label in slides:
        grid_size = int(np.ceil(np.sqrt(len(bag))))
        with h5py.File(f"slides/{name}.h5", "w") as file:
            file["features"] = bag.astype(np.float16)
            file["coords"] = PATCH_SIZE * np.column_stack(np.divmod(np.arange(len(bag)), grid_size))
            file["coords"].attrs.update(
                patch_size_level0=PATCH_SIZE,
                level0_width=PATCH_SIZE * grid_size,
                level0_height=PATCH_SIZE * grid_size,
            )
        os.link("tissue.jpg", f"thumbnails/{name}.jpg")
        rows.append({"slide_id": name, "label": label})
    pd.DataFrame(rows).to_csv("labels.csv", index=False)
    return len(rows)


def benchmark_report(cohort_name, command_name):
    command_line, writer_name = COMMANDS[command_name]

    def write_report(*args, **kwargs):
        # The lazy lookup bypasses the patch below, and imports matplotlib within the timed call.
        report.__getattr__(writer_name)(*args, **kwargs)

    timer = CallTimer(write_report)
    with (
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
        redirect_stdout(io.StringIO()),
    ):
        if write_cohort(COHORTS[cohort_name]()) == 0:
            return None
        if command_name == "predict":
            assert cli.main(["fit", "slides", "--labels", "labels.csv", "-o", "model"]) == 0
        argv = f"{command_line} --report report.html --thumbnails thumbnails".split()
        start = time.process_time()
        with patch.dict(vars(report), {writer_name: timer}):
            assert cli.main(argv) == 0
        other_seconds = time.process_time() - start - timer.cpu_seconds
        megabytes = Path("report.html").stat().st_size / 1e6
    assert timer.cpu_seconds > 0, f"the CLI did not call milcore.report.{writer_name}"
    return cohort_name, command_name, other_seconds, timer.cpu_seconds, megabytes


def main():
    names = [f"{cohort}-{command}" for cohort in COHORTS for command in COMMANDS]
    rows = (benchmark_report(*name.split("-")) for name in parse_arguments(__doc__, names).names)
    header = ["slides", "command", "seconds without the report", "seconds for the report", "MB"]
    print_table(header, filter(None, rows))


if __name__ == "__main__":
    main()
