"""Flow and mass cytometry events in FCS files, read with FlowIO."""

from collections import Counter

from milcore.io.formats.reader import Reader, Request, Source, import_optional
from milcore.io.parsing.table import Header, NumberFormat, Table
from milcore.io.parsing.text_column import RowLocations
from milcore.io.roles.assignment import assign_roles
from milcore.io.roles.features import build_instance_table
from milcore.io.roles.instance_table import InstanceTable
from milcore.utils import translate_read_errors


class FcsReader(Reader):
    """One row per event and one column per channel, without compensation or transformation."""

    name = "fcs"
    signatures = (b"FCS2.0 ", b"FCS3.0 ", b"FCS3.1 ", b"FCS3.2 ")
    suffixes = (".fcs",)
    in_folders = True

    def read(self, source: Source, request: Request) -> InstanceTable:
        flowio = import_optional(source.path, "flowio", "fcs")
        with translate_read_errors(source.path, Exception):
            sample = flowio.FlowData(source.path)
            events = sample.as_array()
        header = Header(source.path, _get_channel_names(sample.pnn_labels, sample.pns_labels))
        rows = RowLocations.from_count(source.path, len(events))
        number_format = NumberFormat(user_mark=None, default_mark="")
        table = Table.from_arrays(header, rows, events.T, number_format)
        # The acquisition time is no measurement of a cell.
        time_indices = [] if sample.time_index is None else [sample.time_index]
        roles = assign_roles(header, request.roles, source.log, {"ignore": time_indices})
        return build_instance_table(table, roles, request.roles, source.log)


def _get_channel_names(detector_names: list[str], marker_names: list[str]) -> list[str]:
    """Return each channel's marker ($PnS) if it has a unique one, else its detector ($PnN)."""
    marker_counts = Counter(marker_names)
    return [
        marker.strip() if marker.strip() and marker_counts[marker] == 1 else detector.strip()
        for detector, marker in zip(detector_names, marker_names, strict=True)
    ]
