"""How the memory of each of a problem's tensors is read or written."""

from collections.abc import Mapping
from dataclasses import replace

from convgen._cpu.emit.codec import coded
from convgen._cpu.emit.memory import Buffer
from convgen._cpu.emit.vnni import VnniBuffer, repeated_byte
from convgen._cpu.machine import Machine, vnni_name
from convgen._ir.build import element_type
from convgen._ir.value import Value
from convgen._mlir.codec import storage_type
from convgen._problem import Problem
from convgen._target import Target


def tensor_buffers(
    problem: Problem, target: Target, machine: Machine, addresses: Mapping[str, Value]
) -> dict[str, Buffer]:
    """The two factors load what `machine` multiplies. The others decode and encode their dtype."""
    first, second, *others = (*problem.operands, problem.result)
    buffers: dict[str, Buffer] = {}
    for spec in others:
        raw = Buffer.at(addresses[spec.name], storage_type(spec.dtype))
        buffers[spec.name] = coded(raw, spec, target.features)
    for spec, zero in (first, problem.input_zero_point), (second, 0):
        address = addresses[spec.name]
        raw = replace(Buffer.at(address, storage_type(spec.dtype)), blank=zero)
        if staged := dict(machine.staged).get(spec.name):
            buffers[spec.name] = VnniBuffer(raw.memref, zero, stored=spec.dtype, staged=staged)
            words = Buffer.at(address, element_type(machine.dtype))
            buffers[vnni_name(spec.name)] = replace(words, blank=repeated_byte(zero))
        elif spec.name in machine.undecoded:
            buffers[spec.name] = raw
        else:
            buffers[spec.name] = coded(raw, spec, target.features, machine.dtype)
    return buffers
