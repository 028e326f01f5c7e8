import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture
def get_line_data(ax):
    """Return a function from the start of a line's label to its points in `ax`."""

    def get_line_data(label_prefix):
        (line,) = (line for line in ax.lines if line.get_label().startswith(label_prefix))
        return line.get_xydata()

    return get_line_data
