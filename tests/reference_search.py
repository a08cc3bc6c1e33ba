"""A slow, plain search over Python objects in float64, written from the papers. It shares no code with the kernels."""

import itertools
import math

import numpy as np
import torch


def softmax(x):
    powers = np.exp(x - x.max())
    return powers / powers.sum()


def inverse_h(y):
    return np.sign(y) * (((np.sqrt(1 + 4 * 0.001 * (abs(y) + 1 + 0.001)) - 1) / (2 * 0.001)) ** 2 - 1)


def scalar(logits, scale, settings):
    weights, grid = softmax(logits[0].double().numpy()), np.linspace(-scale, scale, logits.shape[1])
    return weights @ inverse_h(grid) if settings.model.unbiased_support else inverse_h(weights @ grid)


def sample(outputs, draw, settings, blind):
    if settings.model.continuous_action_space:
        mean, std = np.split(outputs, 2)
        unsquashed = draw if blind else 5 * np.tanh(mean / 5) + (np.logaddexp(0, std + 1) + 0.1) * draw
        return np.tanh(np.clip(unsquashed, -3, 3)).tolist()
    parts = np.split(draw if blind else outputs + draw, np.cumsum(settings.model.action_counts)[:-1])
    return [float(choice == part.argmax()) for part in parts for choice in range(len(part))]


class Node:
    def __init__(self, output, settings, depth, draws, prefix=0.0, reward=0.0):
        self.output, self.depth, self.prefix, self.reward = output, depth, prefix, reward
        outputs = output.policy_logits[0].double().numpy()
        self.logits, self.actions = outputs / settings.prior_temperature, list(range(len(outputs)))
        if draws is not None:
            guided = round(len(draws) * (1 - settings.blind_sample_share * (depth == 0)))
            self.logits = np.zeros(len(draws))
            self.actions = [sample(outputs, draw, settings, slot >= guided) for slot, draw in enumerate(draws)]
        self.prior, self.legal = softmax(self.logits), list(range(len(self.logits)))
        self.returns, self.children = [scalar(output.value, settings.model.support_scale, settings)], {}

    def visits(self):
        return np.array([len(self.children[a].returns) if a in self.children else 0 for a in range(len(self.prior))])


class ReferenceSearch:
    def __init__(self, model, settings):
        self.model, self.settings = model, settings

    @torch.no_grad()
    def run(self, observation, legal, noise):
        """(action, policy, value, visits). Sampled actions are given by their places in `self.root.actions`."""
        settings, draws, self.later_draws = self.settings, None, itertools.repeat(None)
        if settings.model.samples_actions:
            slots = settings.num_sampled_actions
            noise, all_draws = noise[:slots], noise[slots:].reshape(-1, len(legal))
            draws, legal = np.where(legal, all_draws[:slots], -np.inf), np.ones(slots, bool)
            self.later_draws = iter(np.split(all_draws[slots:], settings.num_simulations))
        self.root = root = Node(self.model.initial_inference(torch.tensor(observation)[None]), settings, 0, draws)
        root.legal, root.logits = list(np.flatnonzero(legal)), np.where(legal, root.logits, -np.inf)
        root.prior, self.seen_q = softmax(root.logits), []
        action, policy = (self.gumbel if self.settings.search == "gumbel" else self.puct)(root, noise)
        value = self.improved_value(root) if settings.backup == "improved" else np.mean(root.returns[1:])
        return action, policy, value, root.visits()

    def q(self, node, action):
        return node.children[action].q

    def learnt_q(self, action):
        latent, played = self.root.output.latent_state, torch.tensor([self.root.actions[action]])
        return self.model.q_heads(latent, played, self.model.next_latent(latent, played)).mean().item()

    def renew_q(self, node, action):
        settings, child = self.settings, node.children[action]
        worth = self.improved_value(child) if settings.backup == "improved" else np.mean(child.returns)
        if settings.model.num_q_heads:
            trust = np.clip(self.model.q_heads.foresight(child.output.latent_state).item(), 0, 1) ** 2
            worth = (1 - trust) * child.returns[0] + trust * worth
        child.q = child.reward + settings.discount_factor * worth
        if settings.model.num_q_heads and node is self.root:
            child.q = (1 - settings.search_weight) * self.learnt_q(action) + settings.search_weight * child.q

    def simulate(self, node, action, descend):
        """Take `action`, go on by `descend` until a node is added, and return the discounted return."""
        if action in node.children:
            below = descend(node.children[action])
        else:
            node.children[action] = self.expand(node, action)
            below = node.children[action].returns[0]
        self.renew_q(node, action)
        self.seen_q.append(self.q(node, action))
        node.returns.append(node.children[action].reward + self.settings.discount_factor * below)
        return node.returns[-1]

    def expand(self, node, action):
        settings, memory = self.settings, node.output.reward_hidden_state
        is_reset = not settings.use_value_prefix or node.depth % settings.lstm_horizon_len == 0
        memory = tuple(torch.zeros_like(state) for state in memory) if is_reset else memory
        output = self.model.recurrent_inference(node.output.latent_state, memory, torch.tensor([node.actions[action]]))
        prefix = scalar(
            output.value_prefix, settings.model.reward_support_scale or settings.model.support_scale, settings
        )
        reward = prefix if is_reset else prefix - node.prefix
        return Node(output, settings, node.depth + 1, next(self.later_draws), prefix, reward)

    def puct(self, root, noise):
        settings = self.settings
        if noise.any():
            dirichlet = np.where(np.isfinite(root.logits), noise, 0) / noise[root.legal].sum()
            root.prior = (1 - settings.root_noise_weight) * root.prior + settings.root_noise_weight * dirichlet

        def descend(node, inherited):
            known = inherited + [self.q(node, a) for a in node.children]
            mean_q, count = np.mean(known or [0]), len(node.returns)
            weight = settings.pb_c_init + math.log((count + settings.pb_c_base + 1) / settings.pb_c_base)

            def score(a):
                q, normalised = self.q(node, a) if a in node.children else mean_q, 0
                if self.seen_q:
                    spread = max(max(self.seen_q) - min(self.seen_q), settings.value_delta_max)
                    normalised = np.clip((q - min(self.seen_q)) / spread, 0, 1)
                return normalised + node.prior[a] * math.sqrt(count) / (1 + node.visits()[a]) * weight

            return self.simulate(node, max(node.legal, key=score), lambda child: descend(child, [mean_q]))

        for _ in range(settings.num_simulations):
            descend(root, [])
        action = max(root.children, key=lambda a: (root.visits()[a], self.q(root, a)))
        return action, root.visits() / settings.num_simulations

    def completed_q(self, node):
        settings, visits, mixed = self.settings, node.visits(), node.returns[0]
        if node.children:
            mean = np.average([self.q(node, a) for a in node.children], weights=node.prior[list(node.children)])
            mixed = (mixed + visits.sum() * mean) / (1 + visits.sum())
        starts_from_q = node is self.root and settings.model.num_q_heads and not settings.model.samples_actions
        unvisited = self.learnt_q if starts_from_q else lambda a: mixed
        return np.array([self.q(node, a) if a in node.children else unvisited(a) for a in range(len(visits))])

    def improved_value(self, node):
        return softmax(self.improved_logits(node)) @ self.completed_q(node)

    def improved_logits(self, node):
        settings, visits, q = self.settings, node.visits(), self.completed_q(node)
        normalised = (q - q[node.legal].min()) / max(np.ptp(q[node.legal]), settings.value_delta_max)
        return node.logits + (settings.gumbel_visit_offset + visits.max()) * settings.gumbel_value_scale * normalised

    def gumbel(self, root, noise):
        def descend(node):
            gaps = softmax(self.improved_logits(node)) - node.visits() / (1 + node.visits().sum())
            return self.simulate(node, int(gaps.argmax()), descend)

        def ranked(actions):
            return sorted(actions, key=lambda a: -(noise[a] + self.improved_logits(root)[a]))

        budget = left = self.settings.num_simulations
        survivors = ranked(root.legal)[
            : None if self.settings.model.samples_actions else self.settings.max_num_considered_actions
        ]
        phases = max(1, math.ceil(math.log2(len(survivors))))
        while left:
            turns = (survivors * max(1, budget // (phases * len(survivors))))[:left]
            for action in turns:
                self.simulate(root, action, descend)
            left -= len(turns)
            survivors = ranked(survivors)[: max(2, len(survivors) // 2)]
        most_visited = np.flatnonzero(root.visits() == root.visits().max())
        return ranked(most_visited)[0], softmax(self.improved_logits(root))
