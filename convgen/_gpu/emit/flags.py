"""The compiler's flags for a GPU.

The device is spelled out, because IREE's own names carry other limits than a `Target` may have,
and stop before sm_90.
"""

from convgen._gpu.emit.memory_model import to_vulkan_memory_model
from convgen._gpu.launch import GRID_LIMITS
from convgen._mlir.toolchain import Toolchain
from convgen._target import Target
from convgen._target.gpu import ARCHITECTURES, cooperative_shape


def toolchain(target: Target) -> Toolchain:
    if target.kind == "cuda":
        backend, arch = '"cuda", "cuda-nvptx-fb"', target.model
        features = f"+ptx{ARCHITECTURES[arch].ptx_version}"
        dumps = {"llvm": "*.optimized.ll", "ptx": "*.ptx"}
    else:
        backend, arch = '"vulkan-spirv", "vulkan-spirv-fb"', ""
        features, dumps = "spirv:v1.3,cap:Shader", {"spirv": "*.spirv.mlir"}
    if cooperative := cooperative_shape(target.features):
        features = "spirv:v1.6,cap:Shader,cap:CooperativeMatrixKHR,ext:SPV_KHR_cooperative_matrix"
    threads, (along_x, along_others) = target.max_threads, GRID_LIMITS[target.kind]
    limits = (
        "compute = fp64|fp32|fp16|int64|int32|int16|int8",
        "storage = b64|b32|b16|b8, subgroup = none",
        f"subgroup_size_choices = [{target.subgroup_size or 32}]",
        f"max_workgroup_sizes = [{threads}, {threads}, {threads}]",
        f"max_thread_count_per_workgroup = {threads}",
        f"max_workgroup_memory_bytes = {target.shared_memory}",
        f"max_workgroup_counts = [{along_x}, {along_others}, {along_others}]",
    )
    info = (
        f'#iree_gpu.target<arch = "{arch}", features = "{features}", wgp = <{", ".join(limits)}>>'
    )
    executable = f"#hal.executable.target<{backend}, {{iree_codegen.target_info = {info}}}>"
    device = f'#hal.device.target<"{target.kind}", [{executable}]>'
    flags = f"--iree-hal-target-device={device}", "--iree-hal-link-executables=false"
    return Toolchain(flags, dumps, amend=to_vulkan_memory_model if cooperative else None)
