"""How kernels are compiled and cached."""

import gc
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.types.misc import unliteral
from numba.extending import intrinsic

# Full fastmath would remove the NaN tests that find missing cells, and reorder sums whose
# order keeps far rows accurate.
_FLAGS = {"nsz", "contract"}
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": _FLAGS,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]
# Numba's passes for closures, array expressions and `with`, none of which a kernel has.
_IDLE_PASSES = {"inline_closure_likes", "nopython_rewrites", "inline_overloads", "with_lifting"}


class _LeanCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [step for step in pipeline.passes if step[0].name() not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


class _KernelCompiler(_LeanCompiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        # Numba makes millions of objects that all stay alive, so collecting meanwhile is wasted.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _HelperLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Leave helpers to the kernel that inlines them: they need no machine code of their own."""
        for function in self._final_module.functions:
            if b"alwaysinline" in b" ".join(function.attributes):
                function.linkage = "available_externally"


class _HelperCompiler(_LeanCompiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__name__)
        return super().compile_extra(function)


@intrinsic
def keep_loops_rolled(context: Any) -> Any:
    """Stop LLVM unrolling and vectorising this kernel's loops, which halves its time to compile.

    That costs nothing where the loops are over explicit vectors or scattered entries.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return numba.types.none(), lower


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, release the GIL, and cache on disk where a folder is writable."""
    # Numba names cache files after the function and watches only its own file. With the digest
    # of this whole folder in the name, a changed helper cannot leave a stale kernel.
    function.__qualname__ += f"_{_DIGEST}"
    options = {"nogil": True, "pipeline_class": _KernelCompiler, **_OPTIONS}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        return numba.njit(function, **options)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It allocates nothing and is inlined."""
    dispatcher = numba.njit(
        function,
        forceinline=True,
        no_cpython_wrapper=True,
        pipeline_class=_HelperCompiler,
        **_OPTIONS,
    )
    # Numba would compile a copy for each constant argument, which inlining folds in any case.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: resolve(tuple(map(unliteral, kinds)), named)
    return dispatcher
