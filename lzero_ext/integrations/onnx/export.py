"""Writes the file, checks it against torch, and plays it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from gymnasium import spaces

from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.disk.atomic import atomic_file
from lzero_ext.envs.actions import nested, part_at
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import ConfigError
from lzero_ext.fast.precision import plain_torch
from lzero_ext.integrations.onnx import ports, tracing
from lzero_ext.integrations.onnx.graph import Controller
from lzero_ext.model.modules import copy_of
from lzero_ext.model.network import Network

_TRACED_ROWS, _CHECKED_ROWS = 2, 5  # they differ, which shows a graph that has fixed the batch's size
_TOLERANCE = 0.01  # as a share of a prediction: well above rounding, and far below a mistranslated layer


def write_onnx(path: Path, policy: EfficientZero, env: EnvDescription) -> None:
    masks = ports.mask_ports(env)
    inputs = ports.observation_ports(env) + ports.memory_ports(env) + masks
    with policy.lock, plain_torch(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        source = (policy.average or policy).network
        network = Network(copy_of(source.model), policy.settings, torch.device("cpu"))
        network.closeness.set(source.closeness.value)
        model = _translated(Controller(network, policy.acting_searcher, env).eval(), inputs, env)
    if masks and not _has_masks(policy, env):
        ports.allow_all_by_default(model, *masks)
    if policy.columns:
        model.metadata_props.add(key="columns", value=json.dumps(policy.columns, ensure_ascii=False))
    with atomic_file(path) as file:
        file.write(model.SerializeToString())


def as_function(path: Path, env: EnvDescription) -> Callable[..., Any]:
    """The file, played as a user's program would: from an observation, its mask, and whether an episode starts."""
    session, history, state = _session(path.read_bytes()), list[Any](), dict[str, np.ndarray]()
    inputs, codec, legality = ports.observation_ports(env), env.actions, env.legality

    def run(feed: dict[str, np.ndarray], legal: np.ndarray) -> tuple[Any, list[np.ndarray]]:
        found = session.run(None, feed | state | ({MASK_KEY: legal.reshape(1, -1)} if legal.size else {}))
        values = (np.array(x[0], leaf.space.dtype)[()] for x, leaf in zip(found, codec.leaves, strict=False))
        return nested(env.action_space, values), found[len(codec.leaves) + 1 :]

    def act(observation: Any, mask: Any, is_new: bool, *_: Any) -> Any:
        values = [np.ravel(part_at(observation, part.path)).copy() for part in env.observations.parts]
        history[:] = [values] * env.history.stack if is_new else [*history[1:], values]
        state.update({port.name: np.zeros((1, *port.shape), np.float32) for port in ports.memory_ports(env) if is_new})
        feed = {
            port.name: np.array(frames, port.dtype).reshape(1, *port.shape)
            for port, frames in zip(inputs, zip(*history, strict=True), strict=True)
        }
        legal = legality.legal(observation, mask)[: codec.count - codec.amounts]
        if has_table := ports.masks_combinations(env):
            legal = np.ones(codec.choices, np.bool_) if (table := codec.table(mask)) is None else table
        action, later = run(feed, legal)
        if has_table and env.is_legal:  # the same as asking about every combination, in a fraction of the calls
            legal = np.zeros(codec.choices, np.bool_)
            legal[tuple(codec.parts_of(legality.nearest(codec.encode(action), observation, mask))[0])] = True
            action, later = run(feed, legal)
        state.update(zip(state, later, strict=True))
        return action

    return act


def _has_masks(policy: EfficientZero, env: EnvDescription) -> bool:
    is_declared = isinstance(env.observation_space, spaces.Dict) and MASK_KEY in env.observation_space.spaces
    return bool(env.needs_masks(policy.was_masked) or env.is_legal or is_declared)


def _translated(controller: Controller, inputs: list[ports.Port], env: EnvDescription) -> onnx.ModelProto:
    """By the first exporter whose graph predicts what torch does."""
    examples = _examples(env, inputs)
    tensors = [torch.from_numpy(examples[port.name].astype(port.traced_dtype)) for port in inputs]
    expected, again = (controller(*tensors)[-1].numpy() for _ in range(2))
    scale = np.median(abs(expected)).clip(1) if np.array_equal(expected, again) else np.inf  # if it is random
    outputs, failures = ports.output_ports(env), []
    for translate, is_for_one_row in tracing.translations(controller, [x[:_TRACED_ROWS] for x in tensors]):
        try:
            with tracing.quiet():
                model = ports.connect(translate(), inputs, outputs, is_for_one_row)
            found = _session(model.SerializeToString()).run(None, examples)[-1]
            if found.shape != expected.shape or not np.allclose(found, expected, _TOLERANCE, _TOLERANCE * scale):
                raise ValueError("onnxruntime computes other numbers than torch does")
        except Exception as error:  # torch and onnxruntime raise many kinds
            failures.append(error)
        else:
            del model.graph.output[-1], model.graph.node[-1]  # the predictions were only for this check
            return model
    failure = failures[1]  # torch.export's, which is the one that names a cause
    raise ConfigError(
        f"The model cannot be written as ONNX: {_first_cause(failure)} Replace that operation, or if Python reads a "
        "tensor's values, use torch.where and torch's other operations."
    ) from failure


def _first_cause(error: BaseException) -> str:
    """Its first line, since the others may hold the whole graph."""
    if error.__cause__:
        return _first_cause(error.__cause__)
    return (str(error).strip() or repr(error)).splitlines()[0][:300].rstrip(".! ") + "."


def _examples(env: EnvDescription, inputs: list[ports.Port]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    examples = {port.name: np.ones((_CHECKED_ROWS, *port.shape), port.dtype) for port in inputs}
    for port, part in zip(inputs, env.observations.parts, strict=False):
        space, rows = part.space, examples[port.name]
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            rows[:] = space.start + rng.integers(counts, size=rows.shape, dtype=space.dtype)
        else:  # near zero, since bounds are often far from any real value
            low, high = (np.array(getattr(space, *bound), float) for bound in (("low", 0), ("high", 1)))
            drawn = rng.normal(0.5, 1, rows.shape) if space.dtype.kind == "f" else rng.integers(256, size=rows.shape)
            rows[:] = drawn.clip(low, high)
    return examples


def _session(content: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
