"""Search with the built-in model inside the kernel: one call from Python, whatever the number of simulations."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.forward import run_forward
from lzero_ext.fast.jit import as_bool, as_int, kernel, kernel_inline
from lzero_ext.fast.simd import LANES, aligned_zeros, copy, splat, store
from lzero_ext.model.inference import CHUNK, load_inputs, place_of
from lzero_ext.model.network import Network
from lzero_ext.model.support import Bins, decode_rows
from lzero_ext.search import steps
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.tree import Trees, new_rule, new_trees

_ROOTS_PER_THREAD = 4 * CHUNK  # with fewer, waking a thread costs more than it saves


class _Workspace(NamedTuple):
    """All that one thread writes to. It is reused from chunk to chunk, so it stays in cache."""

    data: np.ndarray  # the programs' activations
    states: np.ndarray  # flat [S + 1, CHUNK, latent + hidden + cell]
    scalars: np.ndarray  # [2, CHUNK] value prefixes and values
    choices: np.ndarray  # [3, CHUNK]


class FusedSearch:
    def __init__(self, network: Network, settings: PolicySettings, threads: int) -> None:
        assert network.inference
        self._network, self._rule, self._settings, self._threads = network, new_rule(settings), settings, threads
        self._inference = inference = network.inference
        self._programs = inference.root_ops, inference.step_ops, inference.places
        self._bins = network.supports.reward.bins, network.supports.value.bins
        self._workspaces: list[tuple[Trees, _Workspace]] = []

    def __call__(self, observations: np.ndarray, legal: np.ndarray, noise: np.ndarray, result: SearchResult) -> None:
        assert self._network.packed
        roots = self._network.kernel_inputs(observations), legal, noise
        shared = self._rule, self._programs, self._bins, self._network.packed.weights, roots, result
        threads = max(1, min(self._threads, len(legal) // _ROOTS_PER_THREAD))
        while len(self._workspaces) < threads:
            self._workspaces.append(self._new_workspace())
        if threads == 1:
            return _search(*shared, *self._workspaces[0], 0, 1)
        # Threads that sleep rather than spin, so that runs side by side share the cores fairly.
        with ThreadPoolExecutor(threads - 1) as pool:
            others = [pool.submit(_search, *shared, *self._workspaces[i], i, threads) for i in range(1, threads)]
            _search(*shared, *self._workspaces[0], 0, threads)
        for other in others:
            other.result()

    @property
    def last_trees(self) -> Trees:
        """Those of the last chunk of roots."""
        return self._workspaces[0][0]

    def _new_workspace(self) -> tuple[Trees, _Workspace]:
        simulations, places = self._settings.num_simulations, self._inference.places[0]
        state_size = places["latent"][1] + 2 * places["hidden"][1]
        return new_trees(CHUNK, self._settings), _Workspace(
            self._inference.new_data(),
            aligned_zeros((simulations + 1) * CHUNK * state_size),
            np.zeros((2, CHUNK), np.float32),
            np.zeros((3, CHUNK), np.int64),
        )


@kernel_inline
def _restore(work: _Workspace, at: int, place: tuple[int, int, int], row: int, keep: bool) -> None:
    offset, stride, width = place
    if keep:
        copy(work.states, at, work.data, offset + row * stride, width)
    else:
        for j in range(0, width, LANES):
            store(work.data, offset + row * stride + j, splat(0.0))


@kernel_inline
def _save(work: _Workspace, at: int, state_size: int, place: tuple[int, int, int], rows: int) -> None:
    offset, stride, width = place
    for row in range(rows):
        copy(work.data, offset + row * stride, work.states, at + row * state_size, width)


@kernel
def _search(
    rule: np.ndarray,
    programs: tuple[np.ndarray, np.ndarray, np.ndarray],
    bins: tuple[Bins, Bins],
    weights: np.ndarray,
    roots: tuple[np.ndarray, np.ndarray, np.ndarray],
    result: SearchResult,
    trees: Trees,
    work: _Workspace,
    thread: int,
    threads: int,
) -> None:
    (root_ops, step_ops, places), (inputs, legal, noise), data = programs, roots, work.data
    at, (prefix_bins, value_bins) = places[0], bins
    latent, hidden, cell = place_of(at.latent), place_of(at.hidden), place_of(at.cell)
    hidden_at, cell_at, state_size = latent[1], latent[1] + hidden[1], latent[1] + 2 * hidden[1]
    for first in range(thread * CHUNK, len(inputs), threads * CHUNK):
        rows = min(CHUNK, len(inputs) - first)
        prefixes, values, last = work.scalars[0, :rows], work.scalars[1, :rows], first + rows

        load_inputs(inputs[first:last], data, place_of(at.inputs))
        run_forward(root_ops, weights, data, rows)
        decode_rows(data, place_of(at.root_value), rows, value_bins, values)
        _save(work, as_int(0), state_size, place_of(at.root_latent), rows)
        logits = data[at.root_policy[0] :]
        steps.start(rule, trees, values, logits, at.root_policy[1], legal[first:last], noise[first:last])

        for node in range(1, rule[0].simulations + 1):
            steps.select(rule, trees, rows, work.choices)
            for row in range(rows):
                parent, keep = (work.choices[0, row] * CHUNK + row) * state_size, work.choices[2, row] != 0
                _restore(work, parent, latent, row, as_bool(True))
                _restore(work, parent + hidden_at, hidden, row, keep)
                _restore(work, parent + cell_at, cell, row, keep)
                action, action_at = work.choices[1, row], at.action[0] + row * at.action[1]
                data[action_at] = action
                for f in range(trees.samples.shape[2]):
                    data[action_at + f] = trees.samples[row, action, f]
            run_forward(step_ops, weights, data, rows)
            child = node * CHUNK * state_size
            _save(work, child, state_size, place_of(at.next_latent), rows)
            _save(work, child + hidden_at, state_size, place_of(at.next_hidden), rows)
            _save(work, child + cell_at, state_size, place_of(at.next_cell), rows)
            decode_rows(data, place_of(at.prefix), rows, prefix_bins, prefixes)
            decode_rows(data, place_of(at.value), rows, value_bins, values)
            steps.expand(rule, trees, node, prefixes, values, data[at.policy[0] :], at.policy[1])
        steps.conclude(rule, trees, rows, result, first)
