"""How many threads the search and torch get, unless `policy.num_threads` says."""

import os

import torch

from lzero_ext.config.settings import PolicySettings

_SMALL_MODEL = 1_000_000  # parameters; below this, torch's threads spend more time waiting than working
_MOST_THREADS = 8


def search_threads(settings: PolicySettings) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return settings.num_threads or min(cores, _MOST_THREADS)


def torch_threads(settings: PolicySettings, model: torch.nn.Module) -> int:
    is_small = sum(weight.numel() for weight in model.parameters()) < _SMALL_MODEL and not settings.model.images
    return settings.num_threads or (1 if is_small else torch.get_num_threads())
