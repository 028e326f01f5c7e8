"""Calibration of scores to probabilities, and selection of decision thresholds."""

from milcore.calibration.platt import fit_platt_scaling

__all__ = ["fit_platt_scaling"]
