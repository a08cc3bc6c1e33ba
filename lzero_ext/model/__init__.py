"""The networks, their supports and their input and reward scaling."""

from lzero_ext.model.protocol import Model, NetworkOutput
from lzero_ext.model.state_model import StateModel
from lzero_ext.model.unroll import Unroll

__all__ = ["Model", "NetworkOutput", "StateModel", "Unroll"]
