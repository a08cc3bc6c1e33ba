"""`env.kwargs` as a part of one of DI-engine's configs."""

from typing import Any

from easydict import EasyDict


class EnvArguments(EasyDict):
    """An EasyDict takes only text as keys, and one such as `items` replaces its method. This one takes any."""

    def __init__(self, values: Any = ()) -> None:
        dict.__init__(self, {key: EnvArguments(x) if type(x) is dict else x for key, x in dict(values).items()})

    __setitem__ = __setattr__ = dict.__setitem__  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]
