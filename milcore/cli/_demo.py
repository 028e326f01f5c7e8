"""The output of `milcore demo`."""

from pathlib import Path

from milcore.cli._output import make_frontend, print_json, print_rows
from milcore.workflows.output_files import check_plot_path

_JSON_KEYS = ("digit", "accuracy", "witness_accuracy", "seconds", "first_fit_seconds")


def show_digit_demo(digit: int, plot: Path | None, as_json: bool) -> None:
    """Run the digit demo, print its scores and timings, and write the figure `plot`."""
    from milcore.workflows.digit_demo import BAG_COUNT, run_digit_demo

    check_plot_path(plot, [])
    demo = run_digit_demo(digit, make_frontend())
    if as_json:
        print_json({key: getattr(demo, key) for key in _JSON_KEYS})
    else:
        bag_size = demo.test_bags.sizes[0]
        startup = f"{demo.first_fit_seconds:.1f} s at first, to load the solver"
        rows = [
            ("task", f"does a bag of {bag_size} handwritten digits hold a {digit}?"),
            ("trained on", f"{BAG_COUNT} bags, each with one label: yes or no"),
            ("accuracy", f"{demo.accuracy:.1%} on {BAG_COUNT} bags of held-out images"),
            (
                "witness",
                f"the {digit} itself in {demo.witness_accuracy:.1%} of those that hold one",
            ),
            ("time", f"{demo.seconds:.3f} s to fit; {startup}"),
        ]
        print_rows(rows)
    if plot is not None:
        demo.write_figure(plot)


def write_and_list_samples(
    table_directory: Path | None, cohort_directory: Path | None, as_json: bool
) -> None:
    """Write the sample files, and print a description of the main ones."""
    from milcore.workflows.sample_files import write_sample_files

    descriptions = write_sample_files(table_directory, cohort_directory)
    if as_json:
        print_json(descriptions)
    else:
        print_rows(descriptions.items())
