"""Turns what Numba has compiled for the CPU into PTX, which any NVIDIA driver can load. One source then serves both."""

import re
from typing import Any

from llvmlite import binding

from lzero_ext.fast.graph import NoKernelError

ENTRY = "for_each_row"
_TRIPLE, _OLDEST_GPU = "nvptx64-nvidia-cuda", "sm_50"
# LLVM ends the process on an intrinsic that it cannot translate, so only these are let through.
_TRANSLATABLE = re.compile(
    r"llvm\.(nvvm|assume|lifetime|experimental\.noalias|mem(set|cpy|move)|masked|vector\.reduce|[su](min|max|cmp)|abs"
    r"|fabs|(min|max)num|copysign|is\.fpclass|ct[lt]z|[su](add|sub|mul)\.(sat|with))\b"
)
_MATH_CALL = re.compile(
    r"(llvm\.)?(?P<name>exp|log1p|log|tanh|sqrt)((?P<single>f)|\.(v(?P<lanes>\d+))?f(?P<bits>32|64))?"
)

# A GPU has no C library. These take %x to %y in float32, to within about 1e-6. The constants are log₂e and ln 2.
_EXP = '{t} = fmul float {x}, 0x3FF7154760000000\n{y} = call float asm "ex2.approx.f32 $0, $1;", "=f,f"(float {t})\n'
_LOG = '%t = call float asm "lg2.approx.f32 $0, $1;", "=f,f"(float {x})\n%y = fmul float %t, 0x3FE62E4300000000\n'
_MATH = {
    "exp": _EXP.format(x="%x", t="%t", y="%y"),
    "log": _LOG.format(x="%x"),
    "sqrt": '%y = call float asm "sqrt.rn.f32 $0, $1;", "=f,f"(float %x)\n',
    "log1p": "%s = fadd float %x, 1.0\n" + _LOG.format(x="%s"),
    "tanh": "%d = fadd float %x, %x\n"
    + _EXP.format(x="%d", t="%t", y="%e")
    + "%s = fadd float %e, 1.0\n%q = fdiv float 2.0, %s\n%y = fsub float 1.0, %q\n",
}


def as_ptx(kernel: Any, types: tuple) -> str:
    """For a `kernel` whose first argument is a row. `ENTRY` takes the others, as Numba lays them out."""
    kernel.compile(types)
    compiled = kernel.overloads[types]
    library = compiled.library._get_module_for_linking()  # it is kept in Numba's cache too
    module = binding.parse_assembly(_entry(library.get_function(compiled.fndesc.llvm_func_name)))
    module.triple, module.data_layout = library.triple, library.data_layout
    module.link_in(library, preserve=True)  # which takes only what the entry calls
    machine, module = _machine(), binding.parse_assembly(_with_own_math(module))
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and not _TRANSLATABLE.match(value.name):
            raise NoKernelError(f"needs {value.name}, which a GPU does not have")
        if not value.is_declaration and value.name != ENTRY:
            value.linkage = "internal"
    module.verify()
    return machine.emit_assembly(module)


def _machine() -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        return binding.Target.from_triple(_TRIPLE).create_target_machine(_OLDEST_GPU, opt=3, codemodel="default")
    except RuntimeError as error:
        raise NoKernelError("needs an llvmlite that was built with NVPTX") from error


def _entry(function: Any) -> str:
    """Each block of the grid takes one row. Numba's first two arguments are where a result and an error would go."""
    result, error, _, *types = (str(argument.type) for argument in function.arguments)
    words = ", ".join(f"{kind} %word{i}" for i, kind in enumerate(types))
    return f"""
        declare i32 @"{function.name}"({", ".join([result, error, "i64", *types])})
        declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
        define ptx_kernel void @{ENTRY}({words}) {{
            %unread = alloca i64
            %result = bitcast i64* %unread to {result}
            %error = bitcast i64* %unread to {error}
            %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
            %row = zext i32 %block to i64
            call i32 @"{function.name}"({result} %result, {error} %error, i64 %row, {words})
            ret void
        }}"""


def _with_own_math(module: Any) -> str:
    text = str(module)
    for number, function in enumerate(module.functions):
        if function.is_declaration and (call := _MATH_CALL.fullmatch(function.name)):
            scalar = "float" if call["single"] or call["bits"] == "32" else "double"
            text = re.sub(rf"\ndeclare .*@{re.escape(function.name)}\(.*", "", text)
            text = text.replace(f"@{function.name}(", f"@math{number}(")
            text += _definition(f"math{number}", call["name"], scalar, int(call["lanes"] or 0))
    return text + "".join(f"define float @own_{name}(float %x) {{{body}ret float %y}}" for name, body in _MATH.items())


def _definition(name: str, function: str, scalar: str, lanes: int) -> str:
    """For one number, or for the vector that a loop has become on the CPU."""
    count, (narrow, widen) = lanes or 1, ("bitcast", "bitcast") if scalar == "float" else ("fptrunc", "fpext")
    vector = f"<{count} x {scalar}>"
    kind = vector if lanes else scalar
    lines = [f"define {kind} @{name}({kind} %given) {{", f"%v0 = bitcast {kind} %given to {vector}"]
    for i in range(count):
        lines += [
            f"%a{i} = extractelement {vector} %v0, i32 {i}",
            f"%b{i} = {narrow} {scalar} %a{i} to float",
            f"%c{i} = call float @own_{function}(float %b{i})",
            f"%d{i} = {widen} float %c{i} to {scalar}",
            f"%v{i + 1} = insertelement {vector} %v{i}, {scalar} %d{i}, i32 {i}",
        ]
    return "\n".join([*lines, f"%found = bitcast {vector} %v{count} to {kind}", f"ret {kind} %found", "}\n"])
