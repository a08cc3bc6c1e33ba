"""What `import_names` holds in an `agent.cfg` from an earlier release."""

from lzero_ext.integrations.ding.policy import EfficientZeroPolicy as EfficientZeroPolicy
