"""The parts of DI-engine that we use, imported without its notices and side effects."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def root_logger_untouched() -> Iterator[None]:
    """DI-engine logs through the root logger, which installs a handler there. Drop both records and handler."""
    handlers, level = logging.root.handlers, logging.root.level
    logging.root.handlers = [logging.NullHandler()]
    try:
        yield
    finally:
        logging.root.handlers = handlers
        logging.root.setLevel(level)


with root_logger_untouched(), warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
    warnings.simplefilter("ignore")
    import gym as old_gym
    from ding.envs import (
        BaseEnv,
        BaseEnvTimestep,
        SyncSubprocessEnvManager,
        create_env_manager,
        get_env_manager_cls,
        get_vec_env_setting,
    )
    from ding.framework import OnlineRLContext, Task
    from ding.framework import task as stock_task
    from ding.policy import Policy, create_policy
    from ding.utils import ENV_REGISTRY, POLICY_REGISTRY, deep_merge_dicts
    from ding.worker import BaseLearner
