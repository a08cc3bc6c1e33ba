"""Runs named stages, and users' middleware between them, as a DI-engine task."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lzero_ext.errors import ConfigError
from lzero_ext.integrations.ding.context import TrainingContext
from lzero_ext.integrations.ding.imports import Task, stock_task

Middleware = Callable[[TrainingContext], Any]


class Pipeline:
    def __init__(self, stages: Mapping[str, Middleware]) -> None:
        self._groups = {name: [stage] for name, stage in stages.items()}
        self.is_running = False

    def use(self, middleware: Middleware, after: str) -> None:
        if not callable(middleware):
            raise ConfigError(f"A middleware is a function of the context, not {middleware!r}.")
        if after not in self._groups:
            raise ConfigError(f"There is no stage {after!r}. Choose one of: {', '.join(self._groups)}.")
        self._groups[after].append(middleware)

    def has_middleware_after(self, stage: str) -> bool:
        return len(self._groups[stage]) > 1

    @property
    def has_middleware(self) -> bool:
        return any(map(self.has_middleware_after, self._groups))

    def run(self, ctx: TrainingContext, between_passes: Callable[[], None] = lambda: None) -> None:
        """Until a pass is the last, or is stopped."""
        # A task of our own: the stock one is shared by the whole process. DI-engine's middleware ends a run by
        # finishing the stock task, so that is watched too.
        task, was_finished = Task(), stock_task.finish

        def finish_when_done(ctx: TrainingContext) -> Iterator[None]:
            yield  # resumes last, after the second half of every other generator
            task.finish = ctx.is_last or ctx.stop or stock_task.finish
            if not task.finish:
                between_passes()

        stock_task.finish, self.is_running = False, True
        try:
            with task.start(ctx=ctx):
                task.use(finish_when_done)
                for group in self._groups.values():
                    for middleware in group:
                        task.use(middleware)
                task.run()
        finally:
            stock_task.finish, self.is_running = was_finished, False
