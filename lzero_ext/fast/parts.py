"""Stops Numba short of machine code for a function that only kernels call.

It would optimise and assemble each such function by itself, and again in each caller on the way up to the kernel, whose
copy is the only one that runs. That would take a third of the first start.
"""

from typing import Any

from numba.core import codegen, compiler


class PartCompiler(compiler.Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _LibraryToLink(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


class _LibraryToLink(codegen.JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        return _WithoutMachineCode(self._codegen)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        """The kernel's library does."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _WithoutMachineCode:
    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    def set_env(self, name: str, env: Any) -> None:
        """Numba would write to a variable in the machine code. Only Python objects need it, and kernels have none."""
