"""Shortens a graph's steps, and gives their buffers places."""

import collections
from collections.abc import Collection
from dataclasses import replace

from lzero_ext.fast.graph import Buffer, Call, Op, Operand
from lzero_ext.fast.lanes import LANES, padded
from lzero_ext.fast.ops import Kind

Step = Op | Call


def prune(steps: list[Step], results: Collection[Buffer]) -> list[Step]:
    """Without those that nothing depends on, such as the heads of a call that only wanted the latent."""
    needed, kept = set(results), []
    for step in reversed(steps):
        if isinstance(step, Call) or step.out.buffer in needed or step.out.buffer.outside is not None:
            needed.update(step.reads)
            kept.append(step)
    return kept[::-1]


def call_early(steps: list[Step]) -> list[Step]:
    """Moves each call that needs no op's result up to the call before it, since all threads stop for a call."""
    ordered, computed, place = list[Step](), set[Buffer](), 0
    for step in steps:
        if isinstance(step, Op):
            computed.add(step.out.buffer)
            ordered.append(step)
        else:
            place = place if computed.isdisjoint(step.reads) else len(ordered)
            ordered.insert(place, step)
            place += 1
    return ordered


def fuse(steps: list[Step], kept: Collection[Buffer]) -> list[Step]:
    """Merges an op into the only one that reads its result, where one kernel can do the work of both."""
    readers = collections.Counter([*kept, *(buffer for step in steps for buffer in step.reads)])
    last_write = {buffer: i for i, step in enumerate(steps) for buffer in step.writes}
    fused: list[Step | None] = list(steps)
    for i, step in enumerate(steps):
        for _ in range(2 if isinstance(step, Op) and step.kind == Kind.FOLD else 1):  # a product, and then a scale
            sources = [x for x in step.reads if x.outside is None and x.writes == readers[x] == 1 and x not in kept]
            for j in sorted((last_write[buffer] for buffer in sources), reverse=True):
                first = fused[j]
                # The first op is put off until the second, so its inputs must stay as they are.
                can_wait = isinstance(first, Op) and all(last_write.get(buffer, -1) < j for buffer in first.reads)
                if can_wait and isinstance(first, Op) and isinstance(step, Op) and (both := _merged(first, step)):
                    fused[j] = None
                    fused[i] = step = both
                    break
    return [step for step in fused if step]


def _merged(first: Op, second: Op) -> Op | None:
    between = first.out.buffer
    if first.kind == Kind.FOLD:  # it writes one number for each row, side by side
        is_move = second.function == "copy" and second.rows == 1 and _is_all_of(second.inputs[0], second)
        return replace(first, out=second.out) if is_move else None
    first, second = _split_as(first, second), _split_as(second, first)
    taken = next(x for x in second.inputs if x.buffer is between)
    if (first.rows, first.width) != (second.rows, second.width):
        return None
    if not (_is_all_of(first.out, first) and _is_all_of(taken, second)):
        return None
    others = [x for x in second.inputs if x is not taken]
    if second.function == "copy":
        return replace(first, out=second.out)
    if first.kind == Kind.MATMUL and second.function == "relu":
        return replace(first, out=second.out, relu=True)
    takes_addend = first.kind == Kind.MATMUL and not first.relu and len(first.inputs) < 4
    if takes_addend and second.function == "add" and (others[0].step or first.width == 1):
        return replace(first, out=second.out, inputs=first.inputs + others)
    if first.function != "mul" or second.function != "sum" or len(second.inputs) > 2 or not first.inputs[0].step:
        return None
    if not first.inputs[1].step:
        return replace(second, inputs=[first.inputs[0], *others, first.inputs[1]])
    factor = None if others[0].step else others[0].buffer.outside
    return replace(second, inputs=first.inputs) if factor is not None and (factor == 1).all() else None


def _split_as(op: Op, model: Op) -> Op:
    """A function over one long row can just as well go over the rows of another op."""
    if op.kind != Kind.FUNCTION or (op.rows, op.width) != (1, model.rows * model.width):
        return op
    out, *inputs = (x._replace(row=x.step * model.width) for x in (op.out, *op.inputs))
    return replace(op, rows=model.rows, width=model.width, out=out, inputs=inputs)


def _is_all_of(x: Operand, op: Op) -> bool:
    in_order = (x.step == 1 or op.width == 1) and (x.row == op.width or op.rows == 1)
    return in_order and x.buffer.size == op.rows * op.width


def allocate(steps: list[Step], kept: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the size of them all. The space that was freed last is used first: it is in cache."""
    last_use = {buffer: step for step in steps for buffer in step.reads + step.writes}
    offsets: dict[Buffer, int] = {}
    free, size = collections.defaultdict[int, list[int]](list), 0
    for step, buffers in [(None, list(kept)), *((step, step.reads + step.writes) for step in steps)]:
        inside = [buffer for buffer in dict.fromkeys(buffers) if buffer.outside is None]
        dying = [buffer for buffer in inside if buffer not in kept and last_use[buffer] is step]
        if isinstance(step, Op) and step.out.buffer in inside and step.out.buffer not in offsets:
            for buffer in [buffer for buffer in dying if buffer in offsets and _can_overwrite(step, buffer)][:1]:
                offsets[step.out.buffer] = offsets[buffer]
                dying.remove(buffer)
        for buffer in inside:
            if buffer not in offsets and free[padded(buffer.size)]:
                offsets[buffer] = free[padded(buffer.size)].pop()
            elif buffer not in offsets:
                offsets[buffer], size = size, size + padded(buffer.size) + LANES  # room to read a whole last vector
        for buffer in dying:
            free[padded(buffer.size)].append(offsets[buffer])
    return offsets, size


def _can_overwrite(op: Op, buffer: Buffer) -> bool:
    """Whether each vector of the result may go where the op has just read it, in this buffer."""
    in_whole_vectors = op.kind == Kind.FUNCTION and (op.rows == 1 or op.width % LANES == 0)
    uses = [op.out, *(x for x in op.inputs if x.buffer is buffer)]
    return in_whole_vectors and all(_is_all_of(x, op) for x in uses)
