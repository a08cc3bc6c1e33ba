"""EfficientZero on DI-engine, with compiled search and learning."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lzero_ext.agent import EfficientZeroAgent
    from lzero_ext.seeds import train_seeds

__all__ = ["EfficientZeroAgent", "train_seeds"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `lzero-ext --help` loads neither torch nor DI-engine.
    if name == "EfficientZeroAgent":
        from lzero_ext.agent import EfficientZeroAgent

        return EfficientZeroAgent
    if name == "train_seeds":
        from lzero_ext.seeds import train_seeds

        return train_seeds
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
