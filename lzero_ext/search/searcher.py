"""The search as the rest of the package sees it: observations in, improved policies and values out."""

import math

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.network import Network
from lzero_ext.search.fused import FusedSearch
from lzero_ext.search.steps import SearchResult, new_result
from lzero_ext.search.tree import new_rule
from lzero_ext.search.with_torch import TorchSearch


class Searcher:
    """Values are in scaled rewards. All randomness comes in as arguments."""

    def __init__(self, network: Network, settings: PolicySettings, threads: int = 1) -> None:
        assert settings.model.action_space_size
        self._settings, self._actions = settings, settings.model.action_space_size
        self._observation_size = math.prod(network.observation_shape)
        rule = new_rule(settings)
        self._run = (
            FusedSearch(network, rule, self._actions, threads)
            if network.inference
            else TorchSearch(network, rule, self._actions)
        )

    def search(self, observations: np.ndarray, legal: np.ndarray, noise: np.ndarray | None = None) -> SearchResult:
        """For flat observations [B, size], legal [B, A], and noise [B, A] from `draw_noise`."""
        shape = len(observations), self._actions
        noise = np.zeros(shape, np.float32) if noise is None else np.ascontiguousarray(noise, np.float32)
        # The kernels check no bounds.
        if observations.shape[1:] != (self._observation_size,) or legal.shape != shape or noise.shape != shape:
            raise ValueError(
                f"Expected observations [B, {self._observation_size}], and masks and noise [B, {self._actions}], "
                f"but got {observations.shape}, {legal.shape} and {noise.shape}."
            )
        result = new_result(*shape)
        self._run(observations, np.ascontiguousarray(legal, np.bool_), noise, result)
        return result

    def draw_noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        if self._settings.search == "gumbel":
            return rng.gumbel(size=(rows, self._actions))
        return rng.gamma(self._settings.root_dirichlet_alpha, size=(rows, self._actions))

    def explore(
        self, observations: np.ndarray, legal: np.ndarray, rng: np.random.Generator, temperature: float, epsilon: float
    ) -> SearchResult:
        """Search with noise, and sample the action to play."""
        noise, is_gumbel = self.draw_noise(rng, len(legal)), self._settings.search == "gumbel"
        # argmax(T·g + x) samples from softmax(x / T), so in Gumbel search the temperature scales the noise.
        result = self.search(observations, legal, noise * temperature if is_gumbel else noise)
        if not is_gumbel and temperature > 0:
            with np.errstate(divide="ignore"):
                result.action[:] = (np.log(result.visits) + temperature * rng.gumbel(size=legal.shape)).argmax(1)
        if epsilon > 0:
            at_random = rng.random(len(legal)) < epsilon
            result.action[at_random] = random_legal_actions(legal[at_random], rng)
        return result


def random_legal_actions(legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(legal, rng.random(legal.shape), -1).argmax(1)
