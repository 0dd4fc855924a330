// AVX2's instructions for narrow dtypes. In a dot, each lane of %a and %b is a word of elements.

// Four products of an unsigned and a signed byte. Needs avxvnni.
func.func private @dot_u8_i8(%sums: vector<8xi32>, %a: vector<8xi32>, %b: vector<8xi32>)
    -> vector<8xi32> {
  %x = llvm.bitcast %a : vector<8xi32> to vector<32xi8>
  %y = llvm.bitcast %b : vector<8xi32> to vector<32xi8>
  %new = llvm.call_intrinsic "llvm.x86.avx512.vpdpbusd.256"(%sums, %x, %y)
    : (vector<8xi32>, vector<32xi8>, vector<32xi8>) -> vector<8xi32>
  return %new : vector<8xi32>
}

func.func private @dot_i8_u8(%sums: vector<8xi32>, %a: vector<8xi32>, %b: vector<8xi32>)
    -> vector<8xi32> {
  %new = func.call @dot_u8_i8(%sums, %b, %a)
    : (vector<8xi32>, vector<8xi32>, vector<8xi32>) -> vector<8xi32>
  return %new : vector<8xi32>
}

// Two products of 16-bit integers. Bytes that are widened to those cannot saturate it.
func.func private @dot_i16_i16(%sums: vector<8xi32>, %a: vector<8xi32>, %b: vector<8xi32>)
    -> vector<8xi32> {
  %x = llvm.bitcast %a : vector<8xi32> to vector<16xi16>
  %y = llvm.bitcast %b : vector<8xi32> to vector<16xi16>
  %pairs = llvm.call_intrinsic "llvm.x86.avx2.pmadd.wd"(%x, %y)
    : (vector<16xi16>, vector<16xi16>) -> vector<8xi32>
  %new = arith.addi %sums, %pairs : vector<8xi32>
  return %new : vector<8xi32>
}

// The entries that the low four bits of each lane name. The fourth picks the half of the table.
func.func private @look_up(%table: vector<16xf32>, %at: vector<8xi32>) -> vector<8xf32> {
  %low = vector.shuffle %table, %table [0, 1, 2, 3, 4, 5, 6, 7] : vector<16xf32>, vector<16xf32>
  %high = vector.shuffle %table, %table [8, 9, 10, 11, 12, 13, 14, 15]
    : vector<16xf32>, vector<16xf32>
  %in_low = llvm.call_intrinsic "llvm.x86.avx2.permps"(%low, %at)
    : (vector<8xf32>, vector<8xi32>) -> vector<8xf32>
  %in_high = llvm.call_intrinsic "llvm.x86.avx2.permps"(%high, %at)
    : (vector<8xf32>, vector<8xi32>) -> vector<8xf32>
  %to_sign = arith.constant dense<28> : vector<8xi32>
  %zero = arith.constant dense<0> : vector<8xi32>
  %sign = arith.shli %at, %to_sign : vector<8xi32>
  %is_high = arith.cmpi slt, %sign, %zero : vector<8xi32>
  %found = arith.select %is_high, %in_high, %in_low : vector<8xi1>, vector<8xf32>
  return %found : vector<8xf32>
}

// Four products of an unsigned and a signed byte, if no pair of them passes 16 bits.
func.func private @dot_u8_i8_by_pairs(%sums: vector<8xi32>, %a: vector<8xi32>, %b: vector<8xi32>)
    -> vector<8xi32> {
  %x = llvm.bitcast %a : vector<8xi32> to vector<32xi8>
  %y = llvm.bitcast %b : vector<8xi32> to vector<32xi8>
  %pairs = llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"(%x, %y)
    : (vector<32xi8>, vector<32xi8>) -> vector<16xi16>
  %ones = arith.constant dense<1> : vector<16xi16>
  %fours = llvm.call_intrinsic "llvm.x86.avx2.pmadd.wd"(%pairs, %ones)
    : (vector<16xi16>, vector<16xi16>) -> vector<8xi32>
  %new = arith.addi %sums, %fours : vector<8xi32>
  return %new : vector<8xi32>
}

func.func private @dot_i8_u8_by_pairs(%sums: vector<8xi32>, %a: vector<8xi32>, %b: vector<8xi32>)
    -> vector<8xi32> {
  %new = func.call @dot_u8_i8_by_pairs(%sums, %b, %a)
    : (vector<8xi32>, vector<8xi32>, vector<8xi32>) -> vector<8xi32>
  return %new : vector<8xi32>
}

// In each 16 bytes, the entries of %table that those of %at name. They must be below 16.
func.func private @shuffle_bytes(%table: vector<32xi8>, %at: vector<32xi8>) -> vector<32xi8> {
  %found = llvm.call_intrinsic "llvm.x86.avx2.pshuf.b"(%table, %at)
    : (vector<32xi8>, vector<32xi8>) -> vector<32xi8>
  return %found : vector<32xi8>
}
