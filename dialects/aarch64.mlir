// AArch64 instructions that have no MLIR op. Every architecture's file defines the same functions,
// but for the last, which asks for the CPU's features.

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

// Calls a C function of up to four words by its address, and returns its result. IREE refuses
// indirect calls, so this one is spelled out. It must not be inlined: as a function of its own it
// may clobber whatever its callee may.
func.func private @call_address(%target: index, %a: index, %b: index, %c: index, %d: index) -> index
    attributes {no_inline, llvm.no_inline} {
  %0 = arith.index_cast %target : index to i64
  %1 = arith.index_cast %a : index to i64
  %2 = arith.index_cast %b : index to i64
  %3 = arith.index_cast %c : index to i64
  %4 = arith.index_cast %d : index to i64
  %word = llvm.inline_asm has_side_effects
    "blr x4", "={x0},{x4},{x0},{x1},{x2},{x3},~{lr},~{memory}"
    %0, %1, %2, %3, %4 : (i64, i64, i64, i64, i64) -> i64
  %result = arith.index_cast %word : i64 to index
  return %result : index
}

// Returns ID_AA64ISAR0_EL1 and ID_AA64ISAR1_EL1, which Linux lets a process read.
func.func private @id_registers() -> (i64, i64) {
  %first = llvm.inline_asm has_side_effects "mrs $0, ID_AA64ISAR0_EL1", "=r" : () -> i64
  %second = llvm.inline_asm has_side_effects "mrs $0, ID_AA64ISAR1_EL1", "=r" : () -> i64
  return %first, %second : i64, i64
}
