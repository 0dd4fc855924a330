module {
  func.func @main(%arg0: tensor<4x16x16x32xf16>, %arg1: tensor<4x16x16x32xf16>) -> tensor<32x3x3x32xf16> {
    %c64 = arith.constant 64 : index
    %c256 = arith.constant 256 : index
    %c9 = arith.constant 9 : index
    %c2 = arith.constant 2 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %c0 = arith.constant 0 : index
    %cst = arith.constant 0.000000e+00 : f32
    %c16 = arith.constant 16 : index
    %cst_0 = arith.constant 0.000000e+00 : f16
    %0 = tensor.empty() : tensor<32x288xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<32x288xf32>) -> tensor<32x288xf32>
    %2 = tensor.empty() : tensor<32x288x4xf32>
    %3 = linalg.fill ins(%cst : f32) outs(%2 : tensor<32x288x4xf32>) -> tensor<32x288x4xf32>
    %4 = scf.for %arg2 = %c0 to %c4 step %c1 iter_args(%arg3 = %3) -> (tensor<32x288x4xf32>) {
      %extracted_slice = tensor.extract_slice %arg3[0, 0, %arg2] [32, 288, 1] [1, 1, 1] : tensor<32x288x4xf32> to tensor<32x288xf32>
      %9 = scf.for %arg4 = %c0 to %c2 step %c1 iter_args(%arg5 = %extracted_slice) -> (tensor<32x288xf32>) {
        %10 = scf.for %arg6 = %c0 to %c9 step %c1 iter_args(%arg7 = %arg5) -> (tensor<32x288xf32>) {
          %11 = affine.apply affine_map<(d0) -> (d0 * 16)>(%arg4)
          %12 = affine.apply affine_map<(d0) -> (d0 * 32)>(%arg6)
          %extracted_slice_1 = tensor.extract_slice %arg7[%11, %12] [16, 32] [1, 1] : tensor<32x288xf32> to tensor<16x32xf32>
          %13 = scf.for %arg8 = %c0 to %c256 step %c64 iter_args(%arg9 = %extracted_slice_1) -> (tensor<16x32xf32>) {
            %14 = tensor.empty() : tensor<16x64xf16>
            %15 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%14 : tensor<16x64xf16>) attrs =  {convgen.algorithm = "simple_async_strided", convgen.depth = 5 : i64, convgen.fillers = 0 : i64, convgen.prefetch = false, convgen.swizzle = "b32", view = "lhs"} {
            ^bb0(%out: f16):
              %19 = linalg.index 0 : index
              %20 = affine.apply affine_map<(d0)[s0] -> (d0 * 16 + s0)>(%arg4)[%19]
              %21 = linalg.index 1 : index
              %22 = affine.apply affine_map<(d0, d1)[s0] -> (d0 * 256 + d1 + s0)>(%arg2, %arg8)[%21]
              %23:3 = affine.delinearize_index %22 into (4, 16, 16) : index, index, index
              %extracted = tensor.extract %arg1[%23#0, %23#1, %23#2, %20] : tensor<4x16x16x32xf16>
              linalg.yield %extracted : f16
            } -> tensor<16x64xf16>
            %16 = tensor.empty() : tensor<64x32xf16>
            %17 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%16 : tensor<64x32xf16>) attrs =  {convgen.algorithm = "simple_async_strided", convgen.depth = 5 : i64, convgen.fillers = 0 : i64, convgen.prefetch = false, convgen.swizzle = "b64", view = "rhs"} {
            ^bb0(%out: f16):
              %19 = linalg.index 0 : index
              %20 = affine.apply affine_map<(d0, d1)[s0] -> (d0 * 256 + d1 + s0)>(%arg2, %arg8)[%19]
              %21 = linalg.index 1 : index
              %22 = affine.apply affine_map<(d0)[s0] -> (d0 * 32 + s0)>(%arg6)[%21]
              %23:3 = affine.delinearize_index %20 into (4, 16, 16) : index, index, index
              %24:3 = affine.delinearize_index %22 into (3, 3, 32) : index, index, index
              %25 = affine.apply affine_map<(d0, d1) -> (d0 + d1 - 1)>(%23#1, %24#0)
              %26 = arith.cmpi ult, %25, %c16 : index
              %27 = affine.apply affine_map<(d0, d1) -> (d0 + d1 - 1)>(%23#2, %24#1)
              %28 = arith.cmpi ult, %27, %c16 : index
              %29 = arith.andi %26, %28 : i1
              %30 = scf.if %29 -> (f16) {
                %extracted = tensor.extract %arg0[%23#0, %25, %27, %24#2] : tensor<4x16x16x32xf16>
                scf.yield %extracted : f16
              } else {
                scf.yield %cst_0 : f16
              }
              linalg.yield %30 : f16
            } -> tensor<64x32xf16>
            %18 = scf.for %arg10 = %c0 to %c4 step %c1 iter_args(%arg11 = %arg9) -> (tensor<16x32xf32>) {
              %19 = affine.apply affine_map<(d0) -> (d0 * 8)>(%arg10)
              %extracted_slice_3 = tensor.extract_slice %arg11[0, %19] [16, 8] [1, 1] : tensor<16x32xf32> to tensor<16x8xf32>
              %20 = scf.for %arg12 = %c0 to %c64 step %c16 iter_args(%arg13 = %extracted_slice_3) -> (tensor<16x8xf32>) {
                %extracted_slice_5 = tensor.extract_slice %15[0, %arg12] [16, 16] [1, 1] : tensor<16x64xf16> to tensor<16x16xf16>
                %extracted_slice_6 = tensor.extract_slice %17[%arg12, %19] [16, 8] [1, 1] : tensor<64x32xf16> to tensor<16x8xf16>
                %21 = linalg.contract indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>] {convgen.method = "implicit_gemm", convgen.partition_buffering = "double", convgen.tile_kind = "mma"} ins(%extracted_slice_5, %extracted_slice_6 : tensor<16x16xf16>, tensor<16x8xf16>) outs(%arg13 : tensor<16x8xf32>) -> tensor<16x8xf32>
                scf.yield %21 : tensor<16x8xf32>
              }
              %inserted_slice_4 = tensor.insert_slice %20 into %arg11[0, %19] [16, 8] [1, 1] : tensor<16x8xf32> into tensor<16x32xf32>
              scf.yield %inserted_slice_4 : tensor<16x32xf32>
            } {parallel = #gpu.warp<x>}
            scf.yield %18 : tensor<16x32xf32>
          }
          %inserted_slice_2 = tensor.insert_slice %13 into %arg7[%11, %12] [16, 32] [1, 1] : tensor<16x32xf32> into tensor<32x288xf32>
          scf.yield %inserted_slice_2 : tensor<32x288xf32>
        } {parallel = #gpu.block<x>}
        scf.yield %10 : tensor<32x288xf32>
      } {convgen.persistent = false, parallel = #gpu.block<y>}
      %inserted_slice = tensor.insert_slice %9 into %arg3[0, 0, %arg2] [32, 288, 1] [1, 1, 1] : tensor<32x288xf32> into tensor<32x288x4xf32>
      scf.yield %inserted_slice : tensor<32x288x4xf32>
    } {parallel}
    %reduced = linalg.reduce ins(%4 : tensor<32x288x4xf32>) outs(%1 : tensor<32x288xf32>) dimensions = [2] 
      (%in: f32, %init: f32) {
        %9 = arith.addf %in, %init : f32
        linalg.yield %9 : f32
      }
    %5 = tensor.empty() : tensor<32x3x3x32xf32>
    %6 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%5 : tensor<32x3x3x32xf32>) {
    ^bb0(%out: f32):
      %9 = linalg.index 0 : index
      %10 = linalg.index 1 : index
      %11 = linalg.index 2 : index
      %12 = linalg.index 3 : index
      %13 = affine.linearize_index [%10, %11, %12] by (3, 3, 32) : index
      %extracted = tensor.extract %reduced[%9, %13] : tensor<32x288xf32>
      linalg.yield %extracted : f32
    } -> tensor<32x3x3x32xf32>
    %7 = tensor.empty() : tensor<32x3x3x32xf16>
    %8 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%6 : tensor<32x3x3x32xf32>) outs(%7 : tensor<32x3x3x32xf16>) {
    ^bb0(%in: f32, %out: f16):
      %9 = arith.truncf %in : f32 to f16
      linalg.yield %9 : f16
    } -> tensor<32x3x3x32xf16>
    return %8 : tensor<32x3x3x32xf16>
  }
}
