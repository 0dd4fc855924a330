// AVX-512's instructions for narrow dtypes. In a dot, each lane of %a and %b is a word of elements.

// Four products of an unsigned and a signed byte. Needs avx512vnni.
func.func private @dot_u8_i8(%sums: vector<16xi32>, %a: vector<16xi32>, %b: vector<16xi32>)
    -> vector<16xi32> {
  %x = llvm.bitcast %a : vector<16xi32> to vector<64xi8>
  %y = llvm.bitcast %b : vector<16xi32> to vector<64xi8>
  %new = llvm.call_intrinsic "llvm.x86.avx512.vpdpbusd.512"(%sums, %x, %y)
    : (vector<16xi32>, vector<64xi8>, vector<64xi8>) -> vector<16xi32>
  return %new : vector<16xi32>
}

func.func private @dot_i8_u8(%sums: vector<16xi32>, %a: vector<16xi32>, %b: vector<16xi32>)
    -> vector<16xi32> {
  %new = func.call @dot_u8_i8(%sums, %b, %a)
    : (vector<16xi32>, vector<16xi32>, vector<16xi32>) -> vector<16xi32>
  return %new : vector<16xi32>
}

// Two products of 16-bit integers. Bytes that are widened to those cannot saturate it.
func.func private @dot_i16_i16(%sums: vector<16xi32>, %a: vector<16xi32>, %b: vector<16xi32>)
    -> vector<16xi32> {
  %x = llvm.bitcast %a : vector<16xi32> to vector<32xi16>
  %y = llvm.bitcast %b : vector<16xi32> to vector<32xi16>
  %pairs = llvm.call_intrinsic "llvm.x86.avx512.pmaddw.d.512"(%x, %y)
    : (vector<32xi16>, vector<32xi16>) -> vector<16xi32>
  %new = arith.addi %sums, %pairs : vector<16xi32>
  return %new : vector<16xi32>
}

// Two products of bf16. Needs avx512bf16. It is spelled out, as IREE rewrites the type bf16.
func.func private @dot_bf16_bf16(%sums: vector<16xf32>, %a: vector<16xf32>, %b: vector<16xf32>)
    -> vector<16xf32> {
  %new = llvm.inline_asm "vdpbf16ps $3, $2, $0", "=v,0,v,v" %sums, %a, %b
    : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
  return %new : vector<16xf32>
}

// To nearest even. Denormals become zero. Needs avx512bf16.
func.func private @round_to_bf16(%numbers: vector<16xf32>) -> vector<16xi16> {
  %rounded = llvm.inline_asm "vcvtneps2bf16 $1, $0", "=v,v" %numbers
    : (vector<16xf32>) -> vector<16xi16>
  return %rounded : vector<16xi16>
}

// Lane i starts with the i-th nibble of the 64 bits. Needs avx512vbmi.
func.func private @spread_nibbles(%bits: vector<2xi32>) -> vector<16xi32> {
  %starts = arith.constant dense<[0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60]>
    : vector<16xi32>
  %copies = vector.shuffle %bits, %bits [0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1]
    : vector<2xi32>, vector<2xi32>
  %at = llvm.bitcast %starts : vector<16xi32> to vector<64xi8>
  %from = llvm.bitcast %copies : vector<16xi32> to vector<64xi8>
  %bytes = llvm.call_intrinsic "llvm.x86.avx512.pmultishift.qb.512"(%at, %from)
    : (vector<64xi8>, vector<64xi8>) -> vector<64xi8>
  %lanes = llvm.bitcast %bytes : vector<64xi8> to vector<16xi32>
  return %lanes : vector<16xi32>
}

// The entries that the low four bits of each lane name.
func.func private @look_up(%table: vector<16xf32>, %at: vector<16xi32>) -> vector<16xf32> {
  %found = llvm.call_intrinsic "llvm.x86.avx512.permvar.sf.512"(%table, %at)
    : (vector<16xf32>, vector<16xi32>) -> vector<16xf32>
  return %found : vector<16xf32>
}

// Four products of an unsigned and a signed byte, if no pair of them passes 16 bits.
func.func private @dot_u8_i8_by_pairs(%sums: vector<16xi32>, %a: vector<16xi32>, %b: vector<16xi32>)
    -> vector<16xi32> {
  %x = llvm.bitcast %a : vector<16xi32> to vector<64xi8>
  %y = llvm.bitcast %b : vector<16xi32> to vector<64xi8>
  %pairs = llvm.call_intrinsic "llvm.x86.avx512.pmaddubs.w.512"(%x, %y)
    : (vector<64xi8>, vector<64xi8>) -> vector<32xi16>
  %ones = arith.constant dense<1> : vector<32xi16>
  %fours = llvm.call_intrinsic "llvm.x86.avx512.pmaddw.d.512"(%pairs, %ones)
    : (vector<32xi16>, vector<32xi16>) -> vector<16xi32>
  %new = arith.addi %sums, %fours : vector<16xi32>
  return %new : vector<16xi32>
}

func.func private @dot_i8_u8_by_pairs(%sums: vector<16xi32>, %a: vector<16xi32>, %b: vector<16xi32>)
    -> vector<16xi32> {
  %new = func.call @dot_u8_i8_by_pairs(%sums, %b, %a)
    : (vector<16xi32>, vector<16xi32>, vector<16xi32>) -> vector<16xi32>
  return %new : vector<16xi32>
}

// In each 16 bytes, the entries of %table that those of %at name. They must be below 16.
func.func private @shuffle_bytes(%table: vector<64xi8>, %at: vector<64xi8>) -> vector<64xi8> {
  %found = llvm.call_intrinsic "llvm.x86.avx512.pshuf.b.512"(%table, %at)
    : (vector<64xi8>, vector<64xi8>) -> vector<64xi8>
  return %found : vector<64xi8>
}

// The entries that the bytes of %at name. They must be below 64. Needs avx512vbmi.
func.func private @permute_bytes(%table: vector<64xi8>, %at: vector<64xi8>) -> vector<64xi8> {
  %found = llvm.call_intrinsic "llvm.x86.avx512.permvar.qi.512"(%table, %at)
    : (vector<64xi8>, vector<64xi8>) -> vector<64xi8>
  return %found : vector<64xi8>
}
