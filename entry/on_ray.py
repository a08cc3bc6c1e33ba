"""Train with collectors, the evaluator and the buffer as Ray actors. Needs the ray extra."""

from lzero_ext import EfficientZeroAgent

# "local" starts a Ray on this machine. On a cluster, use "auto" or the head's HOST:PORT.
cfg = {"ray": {"address": "local", "collectors": 2}, "env": {"stop_value": 475}}
agent = EfficientZeroAgent("CartPole-v1", exp_name="runs/on-ray", cfg=cfg)
agent.train(step=10_000)
agent.close()
print(f"Score: {agent.best.batch_evaluate(10).eval_value}")
