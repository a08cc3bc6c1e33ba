"""Load the agent that train.py saved, and play one episode in a loop of your own."""

import gymnasium

from lzero_ext import EfficientZeroAgent

agent = EfficientZeroAgent("CartPole-v1", exp_name="runs/cartpole-deploy", policy_state_dict="runs/cartpole")
env = gymnasium.make("CartPole-v1")
observation, _ = env.reset(seed=0)
score, done = 0.0, False
while not done:
    observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
    score, done = score + float(reward), terminated or truncated
print("Score:", score)
