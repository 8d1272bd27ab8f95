"""Shortcuts through Numba's private parts, which nearly halve the time to compile.

`compiler.py` imports this only under releases of Numba that are known to have those parts.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types.misc import unliteral

# Kernels allocate nothing, so they need no reference counts, and C never calls them.
OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}


class _HelperLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Leave helpers to the kernel that inlines them: they need no machine code of their own."""
        for function in self._final_module.functions:
            if b"alwaysinline" in b" ".join(function.attributes):
                function.linkage = "available_externally"


class _HelperCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__name__)
        return super().compile_extra(function)


def jit_helper(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(
        function, no_cpython_wrapper=True, pipeline_class=_HelperCompiler, **options
    )
    # Numba would compile a copy for each constant argument, which inlining folds in any case.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: resolve(tuple(map(unliteral, kinds)), named)
    return dispatcher
