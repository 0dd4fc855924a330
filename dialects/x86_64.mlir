// x86-64 instructions that have no MLIR op. Every architecture's file defines the same functions.

// Tells the core that this thread is waiting in a loop.
func.func private @relax() {
  llvm.inline_asm has_side_effects "pause", "" : () -> ()
  return
}

// Lets another thread have this core, by Linux's `sched_yield`.
func.func private @give_way() {
  llvm.inline_asm has_side_effects "mov $$24, %eax; syscall", "~{rax},~{rcx},~{r11},~{memory}" : () -> ()
  return
}

func.func private @float_mode() -> i64 {
  %one = arith.constant 1 : i32
  %slot = llvm.alloca %one x i32 : (i32) -> !llvm.ptr
  llvm.call_intrinsic "llvm.x86.sse.stmxcsr"(%slot) : (!llvm.ptr) -> ()
  %mxcsr = llvm.load %slot : !llvm.ptr -> i32
  %mode = arith.extui %mxcsr : i32 to i64
  return %mode : i64
}

func.func private @set_float_mode(%mode: i64) {
  %one = arith.constant 1 : i32
  %slot = llvm.alloca %one x i32 : (i32) -> !llvm.ptr
  %mxcsr = arith.trunci %mode : i64 to i32
  llvm.store %mxcsr, %slot : i32, !llvm.ptr
  llvm.call_intrinsic "llvm.x86.sse.ldmxcsr"(%slot) : (!llvm.ptr) -> ()
  return
}

// Round to nearest, mask every exception, and treat denormal inputs and results as zero.
func.func private @kernel_float_mode() -> i64 {
  %mode = arith.constant 0x9FC0 : i64
  return %mode : i64
}

// Calls a C function by address. IREE refuses indirect calls, so this one is spelled out. It must
// not be inlined: as a function of its own it may clobber whatever its callee may.
func.func private @call_address(%target: !llvm.ptr, %argument: !llvm.ptr)
    attributes {no_inline, llvm.no_inline} {
  llvm.inline_asm has_side_effects
    "push %rbp; mov %rsp, %rbp; and $$-16, %rsp; call *%rsi; leave", "{rsi},{rdi},~{memory}"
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
  llvm.inline_asm has_side_effects
    "push %rbp; mov %rsp, %rbp; and $$-16, %rsp; xor %ecx, %ecx; call *%r8; leave",
    "{r8},{rdi},{rsi},{rdx},~{memory}" %0, %1, %2, %3 : (i64, i64, i64, i64) -> ()
  return
}
