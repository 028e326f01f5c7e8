"""Saving and loading models, and migrations from earlier file formats."""

from milcore.persistence.files import load, save
from milcore.persistence.model import Model
from milcore.persistence.registry import stored_as

__all__ = ["Model", "load", "save", "stored_as"]
