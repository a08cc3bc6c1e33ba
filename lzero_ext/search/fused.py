"""Search with the model inside the kernel: one call from Python, whatever the number of simulations."""

import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.interpreter import call_interpreter, copy
from lzero_ext.fast.jit import kernel, kernel_inline
from lzero_ext.fast.lanes import padded
from lzero_ext.fast.program import Program
from lzero_ext.model.network import rows_per_pass
from lzero_ext.search import steps
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.tree import Trees, new_trees
from lzero_ext.search.world import LatentWorld

_WORK_PER_THREAD = 30e6  # in multiply-adds. With less, waking a thread costs more than it saves


class _Workspace(NamedTuple):
    """All that one thread writes to, for R roots at a time. It is used again for the next R, so it stays in cache."""

    ops: np.ndarray  # the model's step
    actions: np.ndarray  # [R, F or 1] its input
    prefixes: np.ndarray  # [R] its outputs
    learnt_q: np.ndarray  # [R]
    trusts: np.ndarray  # [R]
    signs: np.ndarray  # [R]
    values: np.ndarray  # [R]
    logits: np.ndarray  # [R, P]
    listed_q: np.ndarray  # [R, A or 0] the roots'
    parts: np.ndarray  # for the latent and each memory: where the step reads it, writes it, its width, and its column
    states: np.ndarray  # [S + 1, R, columns] every node's parts. The root's memory stays zero
    choices: np.ndarray  # [3, R]


class FusedSearch:
    def __init__(self, world: LatentWorld, settings: PolicySettings, rule: np.ndarray, threads: int) -> None:
        self._world, self._rule, self._settings, self._threads = world, rule, settings, threads
        self._workspaces: weakref.WeakKeyDictionary[Program, tuple[Trees, _Workspace]] = weakref.WeakKeyDictionary()

    def __call__(self, inputs: tuple, result: SearchResult) -> Trees | None:
        """Returns the trees of the last pass, or None if the model cannot be compiled, or has failed its check."""
        with self._world.network.unchanged():
            return self._run(inputs, result)

    def _run(self, inputs: tuple, result: SearchResult) -> Trees | None:
        observations, legal, noise = inputs
        rows = rows_per_pass(len(legal))
        if not (first := self._world.step_program(rows)):
            return None
        passes = -(-len(legal) // rows)
        work = first.multiply_adds * passes * self._settings.num_simulations
        threads = max(1, min(self._threads, passes, int(work / _WORK_PER_THREAD)))
        workspaces = [self._workspace(first)]
        for thread in range(1, threads):
            if not (program := self._world.step_program(rows, thread)):
                return None
            workspaces.append(self._workspace(program))
        shared = self._rule, (self._world.roots(observations), legal, noise), result
        start = time.perf_counter()
        if threads == 1:
            _search(*shared, *workspaces[0], (0, 1))
        else:  # threads that sleep rather than spin, so that runs side by side share the cores fairly
            with ThreadPoolExecutor(threads - 1) as pool:
                others = [pool.submit(_search, *shared, *workspaces[i], (i, threads)) for i in range(1, threads)]
                _search(*shared, *workspaces[0], (0, threads))
            for other in others:
                other.result()
        return workspaces[0][0] if first.was_right(time.perf_counter() - start) else None

    def _workspace(self, program: Program) -> tuple[Trees, _Workspace]:
        if program not in self._workspaces:
            actions, *before = program.inputs
            outputs, after = program.outputs[: -len(before)], program.outputs[-len(before) :]
            rows, parts, columns = len(actions), [], 0
            for read, written in zip(before, after, strict=True):
                parts.append((read.ctypes.data // 4, written.ctypes.data // 4, read[0].size, columns))
                columns += padded(read[0].size)
            states = torch.zeros(self._settings.num_simulations + 1, rows, columns, dtype=torch.float32)  # aligned
            listed_q = np.zeros((rows, outputs[-1].shape[1] * self._rule["lists_q"][0]), np.float32)
            ends = actions.reshape(rows, -1), *outputs, listed_q
            choices = np.zeros((3, rows), np.int64)
            work = _Workspace._make([program.ops, *ends, np.array(parts), states.numpy(), choices])
            self._workspaces[program] = new_trees(rows, self._settings), work
        return self._workspaces[program]


@kernel_inline
def _run_step(work: _Workspace, trees: Trees, rows: int, node: int) -> None:
    """From the parents' states and the actions that `select` chose, to the states of `node`."""
    choices, states, (_, stride, columns) = work.choices, np.int64(work.states.ctypes.data) // 4, work.states.shape
    for row in range(rows):
        work.actions[row, 0] = choices[1, row]
        for f in range(trees.samples.shape[2]):
            work.actions[row, f] = trees.samples[row, choices[1, row], f]
    for part in range(len(work.parts)):
        read, width, column = work.parts[part, 0], work.parts[part, 2], work.parts[part, 3]
        for row in range(rows):
            parent = choices[0, row] if part == 0 or choices[2, row] else 0  # a reset reads the root's memory
            copy(states + (parent * stride + row) * columns + column, read + row * width, width)
    call_interpreter(work.ops)
    for part in range(len(work.parts)):
        written, width, column = work.parts[part, 1], work.parts[part, 2], work.parts[part, 3]
        for row in range(rows):
            copy(written + row * width, states + (node * stride + row) * columns + column, width)


@kernel
def _search(rule: np.ndarray, inputs: tuple, result: SearchResult, trees: Trees, work: _Workspace, part: tuple) -> None:
    (roots, legal, noise), (thread, threads), most_rows = inputs, part, len(work.values)
    policy_size = work.logits.shape[1]
    for first in range(thread * most_rows, len(roots), threads * most_rows):
        rows = min(most_rows, len(roots) - first)
        prefixes, values, last = work.prefixes[:rows], work.values[:rows], first + rows
        for row in range(rows):
            values[row] = roots[first + row, 0]
            for j in range(policy_size):
                work.logits[row, j] = roots[first + row, 1 + j]
            for j in range(work.parts[0, 2]):
                work.states[0, row, j] = roots[first + row, 1 + policy_size + j]
            for j in range(work.listed_q.shape[1]):
                work.listed_q[row, j] = roots[first + row, 1 + policy_size + work.parts[0, 2] + j]
        steps.start(rule, trees, (values, work.logits, work.listed_q), (legal[first:last], noise[first:last]))
        for node in range(1, rule[0].simulations + 1):
            steps.select(rule, trees, rows, work.choices)
            _run_step(work, trees, rows, node)
            steps.expand(rule, trees, node, (prefixes, work.learnt_q, work.trusts, work.signs, values, work.logits))
        steps.conclude(rule, trees, rows, result, first)
