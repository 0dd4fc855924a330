"""Moves SPIR-V to Vulkan's memory model, which cooperative matrices need and IREE does not use.

In that model a barrier orders only the accesses that are marked as not private, and only if it
says that it makes them available and visible.
"""

from iree.compiler import ir

from convgen._ir.build import context, find, text

_BARRIER = "AcquireRelease|WorkgroupMemory|MakeAvailable|MakeVisible"
# Each access, with the name of its attribute.
_ACCESSES = {
    "spirv.Load": "memory_access",
    "spirv.Store": "memory_access",
    "spirv.KHR.CooperativeMatrixLoad": "memory_operand",
    "spirv.KHR.CooperativeMatrixStore": "memory_operand",
}


def to_vulkan_memory_model(source: str) -> str:
    """Amend a module whose executables IREE has translated to SPIR-V."""
    with context():
        module = ir.Module.parse(source)
        for shader in find(module, "spirv.module"):
            if "CooperativeMatrixKHR" in (needs := str(shader.attributes["vce_triple"])):
                needs = needs.replace("[", "[VulkanMemoryModel, ", 1)
                shader.attributes["vce_triple"] = ir.Attribute.parse(needs)
                shader.attributes["memory_model"] = _enum("memory_model", "Vulkan")
                _share(shader)
        return text(module)


def _share(shader: ir.Operation) -> None:
    for barrier in find(shader, "spirv.ControlBarrier"):
        barrier.attributes["memory_semantics"] = _enum("memory_semantics", _BARRIER)
    for name, attribute in _ACCESSES.items():
        for op in find(shader, name):
            if "Workgroup" in str(op.operands[0].type):
                op.attributes[attribute] = _enum("memory_access", "NonPrivatePointer")


def _enum(kind: str, case: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#spirv.{kind}<{case}>")
