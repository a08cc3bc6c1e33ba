"""Train on CartPole, score the best weights, and film them."""

from lzero_ext import EfficientZeroAgent

agent = EfficientZeroAgent("CartPole-v1", exp_name="runs/cartpole", cfg={"env": {"stop_value": 500}})
result = agent.train(step=10_000)
print(f"Trained for {result.train_steps} steps in {result.duration:.1f} s.")
print("Score:", agent.best.batch_evaluate(20).eval_value)
print("Video:", agent.deploy(enable_save_replay=True).videos[0])
