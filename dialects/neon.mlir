// NEON's instructions for narrow dtypes. In a dot, each lane of %a and %b is a word of elements.

// Four products of signed bytes. Needs dotprod.
func.func private @dot_i8_i8(%sums: vector<4xi32>, %a: vector<4xi32>, %b: vector<4xi32>)
    -> vector<4xi32> {
  %x = llvm.bitcast %a : vector<4xi32> to vector<16xi8>
  %y = llvm.bitcast %b : vector<4xi32> to vector<16xi8>
  %new = llvm.call_intrinsic "llvm.aarch64.neon.sdot"(%sums, %x, %y)
    : (vector<4xi32>, vector<16xi8>, vector<16xi8>) -> vector<4xi32>
  return %new : vector<4xi32>
}

// Four products of unsigned bytes. Needs dotprod.
func.func private @dot_u8_u8(%sums: vector<4xi32>, %a: vector<4xi32>, %b: vector<4xi32>)
    -> vector<4xi32> {
  %x = llvm.bitcast %a : vector<4xi32> to vector<16xi8>
  %y = llvm.bitcast %b : vector<4xi32> to vector<16xi8>
  %new = llvm.call_intrinsic "llvm.aarch64.neon.udot"(%sums, %x, %y)
    : (vector<4xi32>, vector<16xi8>, vector<16xi8>) -> vector<4xi32>
  return %new : vector<4xi32>
}

// Two products of bf16. Needs bf16. It is spelled out, as IREE rewrites the type bf16.
func.func private @dot_bf16_bf16(%sums: vector<4xf32>, %a: vector<4xf32>, %b: vector<4xf32>)
    -> vector<4xf32> {
  %new = llvm.inline_asm "bfdot $0.4s, $2.8h, $3.8h", "=w,0,w,w" %sums, %a, %b
    : (vector<4xf32>, vector<4xf32>, vector<4xf32>) -> vector<4xf32>
  return %new : vector<4xf32>
}

// The entries that the bytes of %at name. They must be below 64.
func.func private @permute_bytes(%table: vector<64xi8>, %at: vector<16xi8>) -> vector<16xi8> {
  %a = llvm.intr.vector.extract %table[0] : vector<16xi8> from vector<64xi8>
  %b = llvm.intr.vector.extract %table[16] : vector<16xi8> from vector<64xi8>
  %c = llvm.intr.vector.extract %table[32] : vector<16xi8> from vector<64xi8>
  %d = llvm.intr.vector.extract %table[48] : vector<16xi8> from vector<64xi8>
  %found = llvm.call_intrinsic "llvm.aarch64.neon.tbl4"(%a, %b, %c, %d, %at)
    : (vector<16xi8>, vector<16xi8>, vector<16xi8>, vector<16xi8>, vector<16xi8>) -> vector<16xi8>
  return %found : vector<16xi8>
}
