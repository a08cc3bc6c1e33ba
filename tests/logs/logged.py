"""Small logs, and a way to read them without an agent."""

from pathlib import Path

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.description import describe_spaces
from lzero_ext.logs.options import Options, Room
from lzero_ext.logs.reading import Earlier, read_logs

SPACES = {"observation_space": spaces.Box(-np.inf, np.inf, (2,)), "action_space": spaces.Discrete(3, start=-1)}
EPISODES = [
    {"observations": [[0.5, 1200], [1.25, 7], [2, 8]], "actions": [-1, 1], "rewards": [1.5, -2], "terminated": True},
    {"observations": [[3, 9], [4, 10]], "actions": [0], "rewards": [0.25], "terminated": False},
]
CLEAN = """episode,step,obs_0,obs_1,action,reward,terminated
a,0,0.5,1200,-1,1.5,false
a,1,1.25,7,1,-2,true
a,2,2,8,,,
b,0,3,9,0,0.25,false
b,1,4,10,,,
"""
PLENTY = Room(2**40, None)


def read(logs, *, seen=None, actions=None, stack=1, room=PLENTY, env_limit=None, **options):
    given = (
        default if space is None else space for space, default in zip((seen, actions), SPACES.values(), strict=True)
    )
    env = describe_spaces({"encoding": {"frame_stack_num": stack}}, *given)._replace(time_limit=env_limit)
    return read_logs(logs, Options(**options), env, room, Earlier({}, []))


def steps_of(logs, **options):
    return read(logs, **options).transitions


def saved(content, encoding="utf-8", name="logs.csv"):
    Path(name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return name
