"""The errors that name a cause and a fix. The command line prints these without a traceback."""

__all__ = [
    "CheckpointError", "ClusterError", "ConfigError", "DamagedError", "DivergenceError", "EnvError",
    "FolderInUseError", "HubError", "LzeroError", "SaveError", "StateLostError", "VideoError",
]  # fmt: skip


class LzeroError(Exception):
    """Base of this package's errors."""


class ConfigError(LzeroError, ValueError):
    """A setting, argument, environment or model that cannot be used."""


class CheckpointError(LzeroError, ValueError):
    """A checkpoint that is missing, damaged or made for another agent."""


class DamagedError(CheckpointError):
    """A part of a save that is missing, cut off or changed."""


class SaveError(LzeroError, OSError):
    """A file could not be written."""


class FolderInUseError(LzeroError, RuntimeError):
    """Something else is writing to the folder, or has since this agent last did."""


class EnvError(LzeroError, RuntimeError):
    """An environment raised, or returned something that cannot be learnt from."""


class DivergenceError(LzeroError, RuntimeError):
    """The loss or its gradient is no longer finite, or has exploded."""


class ClusterError(LzeroError, RuntimeError):
    """Ray cannot be reached, has no room, or keeps losing an actor."""


class StateLostError(ClusterError):
    """An actor died with state that only a save holds: the buffer, or a learner."""


class HubError(LzeroError, ConnectionError):
    """The Hugging Face Hub cannot be reached, or refuses."""


class VideoError(LzeroError, RuntimeError):
    """A video could not be made."""
