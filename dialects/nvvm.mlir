// NVIDIA's instructions of fixed shape. Each function is inlined where a kernel uses it.
// An address in shared memory is an i32, and one in global memory an i64.

// The workgroups of the launch. convgen's runtime fits them to the device, and IREE's cannot.
func.func private @grid() -> i32 {
  %count = nvvm.read.ptx.sreg.nctaid.x : i32
  return %count : i32
}

// At least the cores of the device, whose numbers may have gaps.
func.func private @cores() -> i32 {
  %count = nvvm.read.ptx.sreg.nsmid : i32
  return %count : i32
}

// The first lane's value, which ptxas then knows to be the same in the whole warp.
func.func private @uniform(%value: i32) -> i32 {
  %all = arith.constant -1 : i32
  %first = arith.constant 0 : i32
  %last = arith.constant 31 : i32
  %shared = nvvm.shfl.sync idx %all, %value, %first, %last : i32 -> i32
  return %shared : i32
}

// True in one lane of the warp.
func.func private @elect() -> i1 {
  %elected = nvvm.elect.sync -> i1
  return %elected : i1
}

func.func private @warp_barrier() {
  %all = arith.constant -1 : i32
  nvvm.bar.warp.sync %all : i32
  return
}

// Copies `bytes`, which is 16 or 0, and fills the rest of the 16 with zeros. It takes a predicate,
// because ptxas interleaves copies with multiplies only where no branch parts them.
func.func private @copy_if(%target: i32, %source: i64, %bytes: i32, %copies: i1) {
  llvm.inline_asm has_side_effects "@$3 cp.async.cg.shared.global.L2::128B [$0], [$1], 16, $2;",
    "r,l,r,b,~{memory}" %target, %source, %bytes, %copies : (i32, i64, i32, i1) -> ()
  return
}

func.func private @commit_copies() {
  nvvm.cp.async.commit.group
  return
}

// Orders what ordinary instructions did to shared memory before what TMA or wgmma will do.
func.func private @fence_async() {
  llvm.inline_asm has_side_effects "fence.proxy.async.shared::cta;", "~{memory}" : () -> ()
  return
}

// A tensor map in global memory may be cached from an earlier launch.
func.func private @acquire_tensor_map(%address: i64) {
  %map = llvm.inttoptr %address : i64 to !llvm.ptr
  %bytes = arith.constant 128 : i32
  nvvm.fence.proxy.acquire sys %map, %bytes
  return
}

// Whether a generic address lies among the kernel's parameters.
func.func private @is_parameter(%address: i64) -> i1 {
  %is = llvm.inline_asm "isspacep.param $0, $1;", "=b,l" %address : (i64) -> i1
  return %is : i1
}

func.func private @commit_bulk_copies() {
  nvvm.cp.async.bulk.commit.group
  return
}

// Lane 8q + r gives the address of row r of square q. Lane 4g + t has word t of row g of each.
func.func private @store_matrices(%address: i32, %a: i32, %b: i32, %c: i32, %d: i32) {
  llvm.inline_asm has_side_effects
    "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};", "r,r,r,r,r,~{memory}"
    %address, %a, %b, %c, %d : (i32, i32, i32, i32, i32) -> ()
  return
}

func.func private @mbarrier_init(%address: i32, %arrivals: i32) {
  %barrier = llvm.inttoptr %address : i32 to !llvm.ptr<3>
  nvvm.mbarrier.init %barrier, %arrivals : !llvm.ptr<3>, i32
  return
}

// It takes a predicate, because a branch between two wgmmas makes ptxas wait for the first.
func.func private @arrive_if(%barrier: i32, %arrives: i1) {
  llvm.inline_asm has_side_effects "@$1 mbarrier.arrive.shared.b64 _, [$0];", "r,b,~{memory}"
    %barrier, %arrives : (i32, i1) -> ()
  return
}

// Arrives once all of this thread's copies so far have landed.
func.func private @arrive_after_copies(%barrier: i32) {
  llvm.inline_asm has_side_effects "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];",
    "r,~{memory}" %barrier : (i32) -> ()
  return
}

// Arrives, and makes the phase wait for so many bytes of bulk copies too.
func.func private @arrive_expecting(%address: i32, %bytes: i32) {
  %barrier = llvm.inttoptr %address : i32 to !llvm.ptr<3>
  nvvm.mbarrier.arrive.expect_tx %barrier, %bytes : !llvm.ptr<3>, i32
  return
}

// Returns once the phase of this parity has ended. It sleeps meanwhile, which needs sm_90.
func.func private @wait(%barrier: i32, %parity: i32) {
  llvm.inline_asm has_side_effects
    "{\n.reg .pred over;\nagain:\nmbarrier.try_wait.parity.shared.b64 over, [$0], $1;\n@!over bra again;\n}",
    "r,r,~{memory}" %barrier, %parity : (i32, i32) -> ()
  return
}

func.func private @spin(%barrier: i32, %parity: i32) {
  llvm.inline_asm has_side_effects
    "{\n.reg .pred over;\nagain:\nmbarrier.test_wait.parity.shared.b64 over, [$0], $1;\n@!over bra again;\n}",
    "r,r,~{memory}" %barrier, %parity : (i32, i32) -> ()
  return
}

// To nearest. A tensor core would drop the low bits.
func.func private @round_to_tf32(%bits: i32) -> i32 {
  %rounded = llvm.inline_asm "cvt.rna.tf32.f32 $0, $1;", "=r,r" %bits : (i32) -> i32
  return %rounded : i32
}

// Two results in one word, the first in its low half.
func.func private @pair_f16(%low: f32, %high: f32) -> i32 {
  %word = llvm.inline_asm "cvt.rn.f16x2.f32 $0, $2, $1;", "=r,f,f" %low, %high : (f32, f32) -> i32
  return %word : i32
}

func.func private @pair_bf16(%low: f32, %high: f32) -> i32 {
  %word = llvm.inline_asm "cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f" %low, %high : (f32, f32) -> i32
  return %word : i32
}

// Lets a wgmma have the registers that ordinary instructions have touched.
func.func private @fence_wgmmas() {
  nvvm.wgmma.fence.aligned
  return
}

func.func private @commit_wgmmas() {
  nvvm.wgmma.commit.group.sync.aligned
  return
}
