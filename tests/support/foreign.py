"""Runs a kernel that was planned for another CPU, with its dot instruction in plain arithmetic.

Everything but the instruction itself is then checked on any host: words, signs and corrections.
"""

from dataclasses import replace
from unittest import mock

from iree.compiler import ir

from convgen import Blueprint, Target, _compile
from convgen._cpu.emit import staged
from convgen._cpu.planner import plan
from convgen._ir.build import block, create, element_type, integer_type, new_module, text
from convgen._ir.value import Value, shaped
from convgen._mlir.codec import decode
from convgen._mlir.flags import toolchain
from convgen._runtime import cpu
from convgen._runtime.kernel import Kernel
from convgen._runtime.module import open_module
from convgen._target.cpu import instruction_set


def emulated(problem, target, blueprint=None):
    """The kernel, and the name of the function that it would call on `target`."""
    host = Target(Target("cpu").name)  # with no options, whose instructions are not defined here
    planned = replace(plan(problem, blueprint or Blueprint(), Target(target)), target=host)
    machine, real = planned.steps[0].machine, _compile.shipped
    with new_module() as library:
        _define(machine)
        emulation = text(library)

    def shipped(name):
        return emulation if name.endswith(instruction_set(host.features).dialect) else real(name)

    with (
        mock.patch.object(_compile, "shipped", shipped),
        mock.patch("convgen._ir.functions.shipped", shipped),
    ):
        scheduled = _compile.schedule(staged(planned, planned.header))
    module, header = open_module(toolchain(host).compile(scheduled), target)
    return Kernel(header, cpu.start(module, header, None, None)), machine.dot.function


def _define(machine):
    dot, vector = machine.dot, shaped(element_type(machine.dtype), (machine.lanes,))
    signature = ir.FunctionType.get([vector] * 3, [vector])
    how = {"sym_name": dot.function, "sym_visibility": "private", "function_type": signature}
    with block(create("func.func", regions=1, **how), *[vector] * 3) as arguments:
        total, *words = map(Value, arguments)
        for place in range(0, 32, dot.bits):
            a, b = (
                decode(dtype, word.convert("bitcast", integer_type(32)) >> place & 2**dot.bits - 1)
                for word, dtype in zip(words, (dot.lhs, dot.rhs), strict=True)
            )
            total += a * b
        create("func.return", total)
