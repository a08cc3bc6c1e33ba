"""Runs the loop's stages, and users' middleware between them, as a DI-engine task."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lzero_ext.engine.context import TrainingContext
from lzero_ext.engine.imports import Task, stock_task
from lzero_ext.errors import ConfigError

Middleware = Callable[[TrainingContext], Any]


class Pipeline:
    def __init__(self, stage_names: Sequence[str]) -> None:
        self.middleware: dict[str, list[Middleware]] = {name: [] for name in stage_names}  # after each stage
        self.is_running = False

    def use(self, middleware: Middleware, after: str) -> None:
        if not callable(middleware):
            raise ConfigError(f"A middleware is a function of the context, not {middleware!r}.")
        if after not in self.middleware:
            raise ConfigError(f"There is no stage {after!r}. Choose one of: {', '.join(self.middleware)}.")
        self.middleware[after].append(middleware)

    def users_middleware(self) -> list[str]:
        """Each by its name and its stage. Several seeds and sweeps add some of ours, which only watch the run."""
        return [
            f"middleware {getattr(each, '__name__', type(each).__name__)} after {stage}"
            for stage, used in self.middleware.items()
            for each in used
            if not (getattr(each, "__module__", None) or "").startswith("lzero_ext.")
        ]

    def run(
        self,
        stages: Sequence[Middleware],
        ctx: TrainingContext,
        between_passes: Callable[[], None],
        after_middleware: Callable[[], None],
    ) -> None:
        """Until a pass is the last, or is stopped."""
        # A task of our own: the stock one is shared by the whole process. DI-engine's middleware ends a run by
        # finishing the stock task, so that is watched too.
        task, was_finished = Task(), stock_task.finish

        def finish_when_done(ctx: TrainingContext) -> Iterator[None]:
            yield  # resumes last, after the second half of every other generator
            if any(self.middleware.values()):
                after_middleware()
            task.finish = ctx.ends_call or stock_task.finish
            if not task.finish:
                between_passes()

        stock_task.finish, self.is_running = False, True
        try:
            with task.start(ctx=ctx):
                task.use(finish_when_done)
                for stage, following in zip(stages, self.middleware.values(), strict=True):
                    for middleware in (stage, *following):
                        task.use(middleware)
                    if following:
                        task.use(lambda _: after_middleware())
                task.run()
        finally:
            stock_task.finish, self.is_running = was_finished, False
