"""Parsing of TCGA patient and sample barcodes."""

import re

# Groups: project, tissue source site, participant. R replaces the hyphens with dots.
_PATIENT_PATTERN = re.compile(
    r"(TCGA)[-._]([A-Z0-9]{2})[-._]([A-Z0-9]{4})(?![A-Z0-9])", re.IGNORECASE
)
_SAMPLE_PATTERN = re.compile(
    _PATIENT_PATTERN.pattern + r"[-._](?P<sample_type>[0-9]{2})(?![0-9])", re.IGNORECASE
)


def extract_patient_barcode(text: str) -> str:
    """Return the TCGA patient barcode in an id or a file name, or "" if there is none."""
    match = _PATIENT_PATTERN.search(text)
    return "-".join(match.groups()).upper() if match else ""


def is_normal_tissue(name: str) -> bool:
    """Return True if `name` contains a TCGA barcode with a sample type from 10 to 19."""
    match = _SAMPLE_PATTERN.search(name)
    return match is not None and match["sample_type"].startswith("1")
