"""Writes the file, checks it against torch, and plays it."""

import copy
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from gymnasium import spaces

from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import ConfigError
from lzero_ext.fast.precision import plain_torch
from lzero_ext.integrations.onnx.graph import Controller
from lzero_ext.model.network import Network
from lzero_ext.run.atomic import atomic_file

_OPSET = 17


def input_names(env: EnvDescription) -> list[str]:
    """`observation`, a Dict's keys, or `observation.0` for a Tuple. Nested ones are joined by dots."""
    outer = () if isinstance(env.observation_space, spaces.Dict) else ("observation",)
    return [".".join(map(str, (*outer, *part.path))) for part in env.observations.parts]


def write_onnx(path: Path, policy: EfficientZero, env: EnvDescription) -> None:
    names = input_names(env) + [MASK_KEY] * (not env.actions.is_continuous)
    if "action" in names or len(set(names)) < len(names):
        raise ConfigError(f"The file's inputs would be {names}, and its output action. Rename the key that clashes.")
    with policy.lock, plain_torch(), torch.no_grad():
        source = (policy.average or policy).network
        network = Network(copy.deepcopy(source.model), policy.settings, torch.device("cpu"))
        network.closeness.set(source.closeness.value)
        controller = Controller(network, policy.acting_searcher, env).eval()
        content = _traced(controller, names, [_examples(env, policy, rows) for rows in (2, 5)])
    model = onnx.load_from_string(content)
    if MASK_KEY in names and not (policy.was_masked or env.has_mask_method):  # it may then be left out
        model.graph.input[-1].type.tensor_type.shape.dim[0].dim_param = "mask_batch"
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, env.actions.count), bool), MASK_KEY))
    with atomic_file(path) as file:
        file.write(model.SerializeToString())


def as_function(path: Path, env: EnvDescription, policy: EfficientZero) -> Callable[[Any, Any, bool], Any]:
    """The file, played as a user's program would: from an observation, its mask, and whether an episode starts."""
    session, stack, history = _session(path.read_bytes()), policy.settings.model.frame_stack_num, list[Any]()

    def act(observation: Any, mask: Any, is_new: bool) -> Any:
        values: list[Any] = [
            np.array(_at(observation, part.path), _dtype(part.space)).reshape(part.space.shape)
            for part in env.observations.parts
        ]
        history[:] = [values] * stack if is_new else [*history[1:], values]
        parts = [np.stack(frames)[None] if stack > 1 else frames[0][None] for frames in zip(*history, strict=True)]
        feed = dict(zip(input_names(env), parts, strict=True))
        if not env.actions.is_continuous:
            feed[MASK_KEY] = env.actions.legal(mask)[None]
        action = session.run(None, feed)[0][0]
        return int(action) if isinstance(env.action_space, spaces.Discrete) else action.astype(env.action_space.dtype)

    return act


def _traced(controller: Controller, names: list[str], examples: list[list[np.ndarray]]) -> bytes:
    """The second examples have another batch size, which shows a model that has fixed it."""
    content, axes = io.BytesIO(), {name: {0: "batch"} for name in (*names, "action")}
    first, second = ([torch.from_numpy(x) for x in inputs] for inputs in examples)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of constants in the trace, and of this exporter's age
            options: dict[str, Any] = {"input_names": names, "output_names": ["action"], "dynamic_axes": axes}
            torch.onnx.export(controller, tuple(first), content, opset_version=_OPSET, dynamo=False, **options)  # type: ignore[arg-type]
        (found,) = _session(content.getvalue()).run(None, dict(zip(names, examples[1], strict=True)))
        if found.shape != controller(*second).shape:
            raise ValueError(f"five observations gave actions of shape {found.shape}")
    except Exception as error:  # torch and onnxruntime raise many kinds
        raise ConfigError(
            f"The model cannot be written as ONNX: {error} If it is your own, use x.shape[0] in place of len(x), and "
            "no Python condition on a tensor."
        ) from error
    return content.getvalue()


def _examples(env: EnvDescription, policy: EfficientZero, rows: int) -> list[np.ndarray]:
    stack = policy.settings.model.frame_stack_num
    lead = (rows, stack) if stack > 1 else (rows,)
    inputs: list[np.ndarray] = [
        np.zeros((*lead, *part.space.shape), _dtype(part.space)) for part in env.observations.parts
    ]
    return inputs + [np.ones((rows, env.actions.count), np.bool_)] * (not env.actions.is_continuous)


def _dtype(space: Any) -> type:
    return np.float32 if space.dtype.kind == "f" else space.dtype.type


def _at(observation: Any, path: tuple) -> Any:
    return _at(observation[path[0]], path[1:]) if path else observation


def _session(content: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
