module {
  func.func @main(%arg0: tensor<4x16x16x32xf32>, %arg1: tensor<32x3x3x32xf32>, %arg2: tensor<32xf32>) -> tensor<4x16x16x32xf32> {
    %c32 = arith.constant 32 : index
    %c0 = arith.constant 0 : index
    %c16 = arith.constant 16 : index
    %cst = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty() : tensor<1024x288xf32>
    %1 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%0 : tensor<1024x288xf32>) attrs =  {view = "lhs"} {
    ^bb0(%out: f32):
      %10 = linalg.index 0 : index
      %11 = linalg.index 1 : index
      %12:3 = affine.delinearize_index %10 into (4, 16, 16) : index, index, index
      %13:3 = affine.delinearize_index %11 into (3, 3, 32) : index, index, index
      %14 = affine.apply affine_map<()[s0, s1] -> (s0 + s1 - 1)>()[%12#1, %13#0]
      %15 = arith.cmpi ult, %14, %c16 : index
      %16 = affine.apply affine_map<()[s0, s1] -> (s0 + s1 - 1)>()[%12#2, %13#1]
      %17 = arith.cmpi ult, %16, %c16 : index
      %18 = arith.andi %15, %17 : i1
      %19 = scf.if %18 -> (f32) {
        %extracted = tensor.extract %arg0[%12#0, %14, %16, %13#2] : tensor<4x16x16x32xf32>
        scf.yield %extracted : f32
      } else {
        scf.yield %cst : f32
      }
      linalg.yield %19 : f32
    } -> tensor<1024x288xf32>
    %2 = tensor.empty() : tensor<288x32xf32>
    %3 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%2 : tensor<288x32xf32>) attrs =  {view = "rhs"} {
    ^bb0(%out: f32):
      %10 = linalg.index 0 : index
      %11 = linalg.index 1 : index
      %12:3 = affine.delinearize_index %10 into (3, 3, 32) : index, index, index
      %extracted = tensor.extract %arg1[%11, %12#0, %12#1, %12#2] : tensor<32x3x3x32xf32>
      linalg.yield %extracted : f32
    } -> tensor<288x32xf32>
    %4 = tensor.empty() : tensor<1024x32xf32>
    %5 = linalg.fill ins(%cst : f32) outs(%4 : tensor<1024x32xf32>) -> tensor<1024x32xf32>
    %6 = scf.for %arg3 = %c0 to %c32 step %c16 iter_args(%arg4 = %5) -> (tensor<1024x32xf32>) {
      %extracted_slice = tensor.extract_slice %3[0, %arg3] [288, 16] [1, 1] : tensor<288x32xf32> to tensor<288x16xf32>
      %extracted_slice_0 = tensor.extract_slice %arg4[0, %arg3] [1024, 16] [1, 1] : tensor<1024x32xf32> to tensor<1024x16xf32>
      %10 = linalg.contract indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>] {convgen.method = "winograd", convgen.partition = [4, 0, 32], convgen.split_k = 1 : i64, convgen.tile = [4, 0, 1], convgen.tile_kind = "register", convgen.winograd = [2, 2]} ins(%1, %extracted_slice : tensor<1024x288xf32>, tensor<288x16xf32>) outs(%extracted_slice_0 : tensor<1024x16xf32>) -> tensor<1024x16xf32>
      %inserted_slice = tensor.insert_slice %10 into %arg4[0, %arg3] [1024, 16] [1, 1] : tensor<1024x16xf32> into tensor<1024x32xf32>
      scf.yield %inserted_slice : tensor<1024x32xf32>
    }
    %7 = tensor.empty() : tensor<4x16x16x32xf32>
    %8 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%7 : tensor<4x16x16x32xf32>) {
    ^bb0(%out: f32):
      %10 = linalg.index 0 : index
      %11 = linalg.index 1 : index
      %12 = linalg.index 2 : index
      %13 = linalg.index 3 : index
      %14 = affine.linearize_index [%10, %11, %12] by (4, 16, 16) : index
      %extracted = tensor.extract %6[%14, %13] : tensor<1024x32xf32>
      linalg.yield %extracted : f32
    } -> tensor<4x16x16x32xf32>
    %9 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%8, %arg2 : tensor<4x16x16x32xf32>, tensor<32xf32>) outs(%7 : tensor<4x16x16x32xf32>) {
    ^bb0(%in: f32, %in_0: f32, %out: f32):
      %10 = arith.addf %in, %in_0 : f32
      %11 = func.call @relu(%10) : (f32) -> f32
      linalg.yield %11 : f32
    } -> tensor<4x16x16x32xf32>
    return %9 : tensor<4x16x16x32xf32>
  }
  func.func private @relu(%arg0: f32) -> f32 attributes {convgen.activation = "relu"} {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = arith.maximumf %arg0, %cst : f32
    return %0 : f32
  }
}
