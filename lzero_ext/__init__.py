"""EfficientZero on DI-engine, with compiled search and learning."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lzero_ext.agent import EfficientZeroAgent

__all__ = ["EfficientZeroAgent"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `lzero-ext --help` loads neither torch nor DI-engine.
    if name == "EfficientZeroAgent":
        from lzero_ext.agent import EfficientZeroAgent

        return EfficientZeroAgent
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
