"""The built-in readers, one per module. They are registered through the same hook as plugins."""

from milcore.core import hookimpl
from milcore.io.formats.anndata import AnnDataReader
from milcore.io.formats.arff import ArffReader
from milcore.io.formats.arrays import NpyReader, TorchReader
from milcore.io.formats.c45 import C45Reader
from milcore.io.formats.csv import CsvReader
from milcore.io.formats.excel import ExcelReader
from milcore.io.formats.fcs import FcsReader
from milcore.io.formats.hdf5 import Hdf5Reader
from milcore.io.formats.libsvm import LibsvmReader
from milcore.io.formats.matlab import MatlabReader
from milcore.io.formats.parquet import ParquetReader
from milcore.io.formats.reader import Reader


@hookimpl
def register_readers() -> list[Reader]:
    return [
        CsvReader(),
        ArffReader(),
        C45Reader(),
        LibsvmReader(),
        MatlabReader(),
        ParquetReader(),
        ExcelReader(),
        AnnDataReader(),
        FcsReader(),
        NpyReader(),
        Hdf5Reader(),
        TorchReader(),
    ]
