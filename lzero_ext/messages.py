"""The package's logger. It prints by itself until the application configures logging."""

import logging
import sys

from tqdm import tqdm


class _FallbackHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            tqdm.write(prefix + record.getMessage(), file=sys.stderr)  # keeps a progress bar in one piece


logger = logging.getLogger("lzero_ext")
logger.addHandler(_FallbackHandler())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
