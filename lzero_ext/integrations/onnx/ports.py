"""The file's inputs and outputs: their names and types, and the ONNX graph that joins them to the traced one."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from gymnasium import spaces
from onnx import helper, numpy_helper

from lzero_ext.disk.outputs import LIBRARY
from lzero_ext.envs.amounts import AS_GOOD_AS_INFINITE
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.masks import MASK_KEY, MAX_COMBINATIONS
from lzero_ext.errors import ConfigError
from lzero_ext.version import __version__

ACTION, BAD_INPUT, MEMORY, NEXT_MEMORY = "action", "bad_input", "memory", "next_memory"
_INSIDE = f"{LIBRARY}/"  # before the name of every other value, so that none clashes with a Dict's key
_LEAST_LEVELS = 10_000  # that float32 must tell apart between an action's bounds
_ONE_SIDED_REACH = 20


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of one row
    dtype: Any  # in the file
    traced_dtype: Any  # inside it: torch's exporters lack some of the types that a space may have


def observation_ports(env: EnvDescription) -> list[Port]:
    """`observation`, a Dict's keys, or `observation.0` for a Tuple. Nested ones are joined by dots."""
    outer = () if isinstance(env.observation_space, spaces.Dict) else ("observation",)
    wanted = [".".join(map(str, (*outer, *part.path))) for part in env.observations.parts]
    taken, ports, stack = {"", ACTION, BAD_INPUT, MASK_KEY}, [], env.history.stack
    taken |= {port.name for port in (*memory_ports(env), *output_ports(env))}
    for own_name, part in zip(wanted, env.observations.parts, strict=True):
        name, space = own_name, part.space
        while name in taken or (name != own_name and name in wanted):
            name = f"observation.{name}"
        taken.add(name)
        dtype = np.float32 if space.dtype.kind == "f" else space.dtype.type
        traced_dtype = np.int64 if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else np.float32
        ports.append(Port(name, (stack,) * (stack > 1) + space.shape, dtype, traced_dtype))
    return ports


def memory_ports(env: EnvDescription) -> list[Port]:
    """A flag that the episode has begun, the state, and what the stack's older frames had of it."""
    if not (memory := env.history.memory):
        return []
    size = 1 + memory.rows * memory.width + (env.history.stack - 1) * memory.size
    return [Port(MEMORY, (size,), np.float32, np.float32)]


def masks_combinations(env: EnvDescription) -> bool:
    """Whether the file's mask has an entry for each combination of an action that is sampled."""
    codec = env.actions
    if env.is_legal and not codec.is_listed and (codec.amounts or codec.combinations > MAX_COMBINATIONS):
        raise ConfigError(
            f"An ONNX file cannot call is_legal, and its mask can stand in only for up to {MAX_COMBINATIONS:,} "
            "combinations of choices. Use act, or train with the limit built into the environment."
        )
    return not codec.is_listed and bool(env.is_legal or env.mask_kind == "combinations")


def mask_ports(env: EnvDescription) -> list[Port]:
    size = env.actions.combinations if masks_combinations(env) else env.actions.count - env.actions.amounts
    return [Port(MASK_KEY, (size,), np.bool_, np.bool_)] if size else []


def output_ports(env: EnvDescription) -> list[Port]:
    """`action`, or `action.KEY` for each part of a Dict or a Tuple; the flag; and the memory."""
    names = (".".join(map(str, (ACTION, *leaf.path))) for leaf in env.actions.leaves)
    actions = [
        action_port(leaf.space)._replace(name=name) for leaf, name in zip(env.actions.leaves, names, strict=True)
    ]
    memory = [port._replace(name=NEXT_MEMORY) for port in memory_ports(env)]
    return [*actions, Port(BAD_INPUT, (), np.bool_, np.bool_), *memory]


def action_port(space: Any) -> Port:
    """It is int64 or float32, unless those cannot hold the space's actions."""
    if not isinstance(space, spaces.Box):
        return Port(ACTION, space.shape, np.int64, np.int64)
    low, high = (
        bound.astype(float).clip(-AS_GOOD_AS_INFINITE, AS_GOOD_AS_INFINITE) for bound in (space.low, space.high)
    )
    nearer = np.minimum(abs(low), abs(high))
    reach = np.where(np.maximum(abs(low), abs(high)) < AS_GOOD_AS_INFINITE, high - low, _ONE_SIDED_REACH)
    is_coarse = (
        (np.spacing(nearer.astype(np.float32)) * _LEAST_LEVELS > reach) & (nearer > 0) & (nearer < AS_GOOD_AS_INFINITE)
    )
    precision = np.float32 if np.can_cast(space.dtype, np.float32) or not is_coarse.any() else np.float64
    whole = np.uint64 if space.dtype.kind == "u" and space.high.max() >= 2**63 else np.int64
    return Port(ACTION, space.shape, precision if space.dtype.kind == "f" else whole, precision)


def connect(traced: onnx.ModelProto, inputs: list[Port], outputs: list[Port], is_for_one_row: bool) -> onnx.ModelProto:
    """`traced` has these inputs, in their traced types. After these outputs it gives what was predicted.

    One that takes only a batch of one is run for each row in turn.
    """
    inner = onnx.compose.add_prefix_graph(traced.graph, _INSIDE)
    nodes, constants = list[onnx.NodeProto](), list[onnx.TensorProto]()

    def add(operator: str, *arguments: Any, into: str = "", **attributes: Any) -> str:
        """Arguments are the names of values, or lists of whole numbers."""
        names = [x if isinstance(x, str) else f"{_INSIDE}#{len(nodes)}.{i}" for i, x in enumerate(arguments)]
        pairs = zip(arguments, names, strict=True)
        constants.extend(numpy_helper.from_array(np.array(x, np.int64), name) for x, name in pairs if x is not name)
        nodes.append(helper.make_node(operator, names, [into or f"{_INSIDE}#{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    fed = [add("Cast", port.name, to=_code(port.traced_dtype)) for port in inputs]
    if inputs[-1].name == MASK_KEY:  # one row of it stands for all
        rows = add("Slice", add("Shape", fed[0]), [0], [1])
        fed[-1] = add("Expand", fed[-1], add("Concat", rows, [1], axis=0))
    found = [output.name for output in inner.output]
    if is_for_one_row:
        fed, scanned = [add("Unsqueeze", name, [1]) for name in fed], [f"{name}#rows" for name in found]
        nodes.append(helper.make_node("Scan", fed, scanned, body=inner, num_scan_inputs=len(fed)))
        found = [add("Squeeze", name, [1]) for name in scanned]
    else:
        for name, entry in zip(fed, inner.input, strict=True):
            add("Identity", name, into=entry.name)
        nodes.extend(inner.node)
        constants.extend(inner.initializer)
    outputs = [*outputs, Port(f"{_INSIDE}#predicted", (-1,), np.float32, None)]
    for name, port in zip(found, outputs, strict=True):
        add("Cast", name, into=port.name, to=_code(port.dtype))
    graph = helper.make_graph(nodes, "agent", _declared(inputs), _declared(outputs), constants)
    maker = {"producer_name": LIBRARY, "producer_version": __version__}
    versions = {"ir_version": traced.ir_version, "opset_imports": traced.opset_import}
    return helper.make_model(graph, functions=traced.functions, **versions, **maker)


def allow_all_by_default(model: onnx.ModelProto, mask: Port) -> None:
    model.graph.input[-1].type.tensor_type.shape.dim[0].dim_param = "mask_batch"
    model.graph.initializer.append(numpy_helper.from_array(np.ones((1, *mask.shape), bool), mask.name))


def _declared(ports: list[Port]) -> list[onnx.ValueInfoProto]:
    shapes = [["batch", *(None if size < 0 else int(size) for size in port.shape)] for port in ports]
    return [helper.make_tensor_value_info(p.name, _code(p.dtype), s) for p, s in zip(ports, shapes, strict=True)]


def _code(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
