"""Splits nested dictionaries and lists into what JSON holds and what safetensors holds, and joins them again."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def split(tree: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Arrays and tensors move to `tensors`, and leave their key behind."""
    if isinstance(tree, np.ndarray | torch.Tensor):
        key, is_array = str(len(tensors)), isinstance(tree, np.ndarray)
        tensors[key] = torch.as_tensor(tree).clone(memory_format=torch.contiguous_format)
        return {"$array" if is_array else "$tensor": key}
    if isinstance(tree, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in tree):
            return {key: split(value, tensors) for key, value in tree.items()}
        return {"$items": split(list(tree.items()), tensors)}
    if isinstance(tree, list | tuple):
        return [split(value, tensors) for value in tree]
    return tree.item() if isinstance(tree, np.generic) else tree


def join(tree: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    if isinstance(tree, list):
        return [join(value, tensors) for value in tree]
    if not isinstance(tree, dict):
        return tree
    if "$tensor" in tree:
        return tensors[tree["$tensor"]]
    if "$array" in tree:
        return tensors[tree["$array"]].numpy()
    if "$items" in tree:
        return dict(join(tree["$items"], tensors))
    return {key: join(value, tensors) for key, value in tree.items()}
