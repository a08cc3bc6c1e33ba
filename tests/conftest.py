import os
import signal
from collections import Counter

import pytest
import torch
from hypothesis import settings
from local_hub import LocalHub

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts its background jobs with it ignored


# Before its client is imported, so that no test can reach the real Hub or send it a real token.
_HUB = LocalHub()
os.environ.update(HF_ENDPOINT=_HUB.url, HF_HUB_DISABLE_XET="1", HF_TOKEN="wrong", HF_HUB_OFFLINE="0")
os.environ.update(HF_HUB_DISABLE_UPDATE_CHECK="1", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if item.get_closest_marker("mostly_slow") and not item.get_closest_marker("slow"):
            if seen[item.function] % 3:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    _HUB.reset()
    return _HUB


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
