import pytest

from milcore.io import read


@pytest.fixture
def read_column(write_file):
    """Return a function that reads "|"-separated `cells` as the column c, with the role `role`.

    Row i belongs to the bag "b" + `bags[i]`; by default each row is a separate bag.
    """

    def write_and_read(cells, role="label", bags=None, **options):
        cells = cells.split("|")
        rows = zip(bags or range(len(cells)), cells, strict=True)
        text = "bag\tc\tf\n" + "".join(f"b{bag}\t{cell}\t0.5\n" for bag, cell in rows)
        return read(write_file(text), bag="bag", **{role: "c"}, **options)

    return write_and_read
