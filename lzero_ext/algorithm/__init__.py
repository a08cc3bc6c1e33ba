"""EfficientZero itself. Start at `loop.py`; `loss.py` reads beside the paper."""
