"""The networks, their supports and their input and reward scaling."""

from lzero_ext.model.protocol import Model, NetworkOutput
from lzero_ext.model.state_model import StateModel

__all__ = ["Model", "NetworkOutput", "StateModel"]
