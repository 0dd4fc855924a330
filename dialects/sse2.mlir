// SSE2's instructions for narrow dtypes. In a dot, each lane of %a and %b is a word of elements.

// Two products of 16-bit integers. Bytes that are widened to those cannot saturate it.
func.func private @dot_i16_i16(%sums: vector<4xi32>, %a: vector<4xi32>, %b: vector<4xi32>)
    -> vector<4xi32> {
  %x = llvm.bitcast %a : vector<4xi32> to vector<8xi16>
  %y = llvm.bitcast %b : vector<4xi32> to vector<8xi16>
  %pairs = llvm.call_intrinsic "llvm.x86.sse2.pmadd.wd"(%x, %y)
    : (vector<8xi16>, vector<8xi16>) -> vector<4xi32>
  %new = arith.addi %sums, %pairs : vector<4xi32>
  return %new : vector<4xi32>
}

// Four products of an unsigned and a signed byte, if no pair of them passes 16 bits. Needs ssse3.
func.func private @dot_u8_i8_by_pairs(%sums: vector<4xi32>, %a: vector<4xi32>, %b: vector<4xi32>)
    -> vector<4xi32> {
  %x = llvm.bitcast %a : vector<4xi32> to vector<16xi8>
  %y = llvm.bitcast %b : vector<4xi32> to vector<16xi8>
  %pairs = llvm.call_intrinsic "llvm.x86.ssse3.pmadd.ub.sw.128"(%x, %y)
    : (vector<16xi8>, vector<16xi8>) -> vector<8xi16>
  %ones = arith.constant dense<1> : vector<8xi16>
  %fours = llvm.call_intrinsic "llvm.x86.sse2.pmadd.wd"(%pairs, %ones)
    : (vector<8xi16>, vector<8xi16>) -> vector<4xi32>
  %new = arith.addi %sums, %fours : vector<4xi32>
  return %new : vector<4xi32>
}

func.func private @dot_i8_u8_by_pairs(%sums: vector<4xi32>, %a: vector<4xi32>, %b: vector<4xi32>)
    -> vector<4xi32> {
  %new = func.call @dot_u8_i8_by_pairs(%sums, %b, %a)
    : (vector<4xi32>, vector<4xi32>, vector<4xi32>) -> vector<4xi32>
  return %new : vector<4xi32>
}
