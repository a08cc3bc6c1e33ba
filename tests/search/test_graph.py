"""Value iteration over the graph of a search."""

import numpy as np
import pytest

from lzero_ext.search import graph


def one_step(rewards, learnt_q):
    """A root whose actions all end the episode."""
    *arrays, counts = graph.new_graph(count := len(rewards))
    found = graph.Graph._make([*(graph.with_room(array, 10) for array in arrays), counts])
    zeros = np.zeros((1, count), np.float32)
    graph.expand(found, 0, zeros[:, 0].copy(), zeros, np.float32([learnt_q]))
    for index, edge in enumerate(found.edges[: graph.select(found, count)]):
        found.outcomes[index] = 1, rewards[edge["action"]], 0, 1, index, 1
    graph.expand(found, count, zeros[:, 0].copy(), zeros - np.inf, zeros)
    return found


@pytest.mark.parametrize(("margin", "action"), [(0.0, 0), (0.2, 0), (0.3, 1)])
def test_the_networks_choice_stands_unless_another_is_better_by_the_margin(margin, action):
    rewards = [1.0, 0.75, 0.5]
    found = one_step(rewards, learnt_q=[0, 2, 1])
    graph.iterate_values(found, graph.Outlook(0.99, 1e-9, margin=margin))
    assert found.edges[found.nodes[0]["best"]]["action"] == action
    assert found.nodes[0]["worth"] == rewards[action]
