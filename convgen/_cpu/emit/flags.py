"""The compiler's flags for a CPU."""

from convgen._mlir.toolchain import LINKER, Toolchain
from convgen._target import Target
from convgen._target.cpu import instruction_set


def toolchain(target: Target) -> Toolchain:
    isa = instruction_set(target.features)
    flags = (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        f"--iree-llvmcpu-target-triple={isa.architecture}-unknown-linux-gnu",
        f"--iree-llvmcpu-target-cpu={isa.llvm_name}",
        f"--iree-llvmcpu-target-cpu-features={','.join(f'+{f}' for f in target.features)}",
        f"--iree-llvmcpu-embedded-linker-path=./{LINKER}",
        "--iree-llvmcpu-debug-symbols=false",
        "--iree-llvmcpu-link-ukernel-bitcode=false",
    )
    return Toolchain(flags, {"llvm": "*.optimized.ll", "asm": "*.s"})
