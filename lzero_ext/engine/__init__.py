"""What is built on DI-engine: the pipeline and its context, the policy, and `agent.cfg`."""
