"""Lets a multiply read a narrow operand where it lies, and decode it in registers.

The linalg op reads a memref of decoded elements that never comes to exist. The memref names a
function that gives a vector of them, and the rewrite into registers calls that instead of loading.
"""

from dataclasses import replace

from iree.compiler import ir

from convgen._cpu.emit.codec import CodedBuffer
from convgen._cpu.emit.memory import Buffer
from convgen._ir.build import block, create
from convgen._ir.value import Value, shaped

# The attribute that names the function. It takes the memref's address, the offset of a tile, and
# a constant distance from that.
READER = "convgen.reader"


def as_decoded(buffer: CodedBuffer, lanes: int) -> Buffer:
    step = ir.InsertionPoint.current.block.owner.operation
    while step.name != "func.func":
        step = step.parent
    name = f"{step.attributes['sym_name'].value}_{buffer.spec.name}"
    arguments = [ir.IndexType.get()] * 3
    signature = ir.FunctionType.get(arguments, [shaped(buffer.element, (lanes,))])
    with ir.InsertionPoint(step):
        how = {"sym_name": name, "sym_visibility": "private", "function_type": signature}
        with block(create("func.func", regions=1, **how), *arguments) as (address, *place):
            stored = Buffer.at(Value(address), buffer.raw.element)
            offset, distance = map(Value, place)
            reader = replace(buffer, memref=stored.memref)
            create("func.return", reader.load_beside(offset, distance, lanes))
    decoded = Buffer.at(buffer.address, buffer.element)
    decoded.memref.raw.owner.attributes[READER] = ir.StringAttr.get(name)
    return decoded
