"""Numba's compiler, without the work that our kernels do not need. It shortens every first run.

This leans on Numba's private names, as `jit.py` does.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core import compiler
from numba.core.codegen import CPUCodegen, JITCodeLibrary
from numba.core.typed_passes import IRLegalization, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

_LIGHT_OPTIMISATION = 1
_FULL_OPTIMISATION = 3


class _Library(JITCodeLibrary):
    """The code of one kernel. `linked_only` is for one that other kernels copy, and Python never calls."""

    def __init__(self, codegen: Any, name: str, linked_only: bool) -> None:
        super().__init__(codegen, name)
        self._linked_only = linked_only
        self.enable_object_caching()

    def add_ir_module(self, module: Any) -> None:
        """Do not optimise the wrapper that unpacks Python's arguments. It is long, and it only calls functions."""
        if module.name != "wrapper":
            super().add_ir_module(module)
            return
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("noinline")  # `optnone` requires it
                function.attributes.add("optnone")
        self._final_module.link_in(llvm.parse_assembly(str(module)))

    def _finalize_final_module(self) -> None:
        """Make no machine code for a kernel that is only linked. Each caller makes that of its own copy."""
        if self._linked_only:
            self._finalized = True
            self._get_module_for_linking()  # this keeps the copy for callers
            for function in self._final_module.functions:
                if not function.is_declaration:
                    function.linkage = "available_externally"
        super()._finalize_final_module()


class _LeanLibrary(_Library):
    """Makes less code: it copies no loop to unroll it, and no kernel to inline it, unless the kernel asks for that."""

    def add_ir_module(self, module: Any) -> None:
        kernel = next(function for function in module.functions if not function.is_declaration)
        if "alwaysinline" not in kernel.attributes:
            kernel.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Only tidy each function, and unroll its short loops of fixed length. The module's passes do the rest."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager(opt=_LIGHT_OPTIMISATION)
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=_FULL_OPTIMISATION)
        options.loop_unrolling = False
        options.loop_vectorization = True
        options.slp_vectorization = False  # as in Numba
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class Compiler(compiler.Compiler):
    """Optimises a kernel as Numba's own compiler does."""

    library_class = _Library

    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = self.library_class(codegen, function.__qualname__, self.state.flags.no_cpython_wrapper)
        return super().compile_extra(function)


class LeanCompiler(Compiler):
    """Compiles plain loops over arrays that the caller made, in less time."""

    library_class = _LeanLibrary if hasattr(CPUCodegen, "_pass_builder") else _Library  # Numba 0.61 lacks it

    def define_pipelines(self) -> Any:
        """Leave out the passes that fuse array expressions, inline closures, and release references."""
        [pipeline] = super().define_pipelines()
        unneeded = (NopythonRewrites, InlineClosureLikes, IRLegalization)
        pipeline.passes = [step for step in pipeline.passes if step[0] not in unneeded]
        pipeline.finalize()
        return [pipeline]
