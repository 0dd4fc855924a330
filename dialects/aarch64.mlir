// AArch64 instructions that have no MLIR op. Every architecture's file defines the same functions.

// Stalls a waiting loop for some tens of cycles. `yield` would not: most cores skip it.
func.func private @relax() {
  llvm.inline_asm has_side_effects "isb", "" : () -> ()
  return
}

// Lets another thread have this core, by Linux's `sched_yield`.
func.func private @give_way() {
  llvm.inline_asm has_side_effects "mov x8, #124\0Asvc #0", "~{x0},~{x8},~{memory}" : () -> ()
  return
}

func.func private @float_mode() -> i64 {
  %mode = llvm.call_intrinsic "llvm.aarch64.get.fpcr"() : () -> i64
  return %mode : i64
}

func.func private @set_float_mode(%mode: i64) {
  llvm.call_intrinsic "llvm.aarch64.set.fpcr"(%mode) : (i64) -> ()
  return
}

// Round to nearest, trap nothing, and flush denormals to zero.
func.func private @kernel_float_mode() -> i64 {
  %mode = arith.constant 0x1000000 : i64
  return %mode : i64
}

// Calls a C function by address. IREE refuses indirect calls, so this one is spelled out. It must
// not be inlined: as a function of its own it may clobber whatever its callee may.
func.func private @call_address(%target: !llvm.ptr, %argument: !llvm.ptr)
    attributes {no_inline, llvm.no_inline} {
  llvm.inline_asm has_side_effects "blr x1", "{x1},{x0},~{lr},~{memory}"
    %target, %argument : (!llvm.ptr, !llvm.ptr) -> ()
  return
}

// Calls an OpenMP runtime's GOMP_parallel(function, argument, threads, 0) in the same way.
func.func private @call_parallel(%target: index, %function: index, %argument: index, %threads: index)
    attributes {no_inline, llvm.no_inline} {
  %0 = arith.index_cast %target : index to i64
  %1 = arith.index_cast %function : index to i64
  %2 = arith.index_cast %argument : index to i64
  %3 = arith.index_cast %threads : index to i64
  llvm.inline_asm has_side_effects "mov x3, xzr; blr x4", "{x4},{x0},{x1},{x2},~{lr},~{memory}"
    %0, %1, %2, %3 : (i64, i64, i64, i64) -> ()
  return
}
