func.func @main(%input: tensor<2x6x7x8xf16>, %grad_output: tensor<2x4x5x8xf16>) -> tensor<8x3x3x8xf16> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<8x3x3x8xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<8x3x3x8xf32>) -> tensor<8x3x3x8xf32>
  %product = linalg.generic {indexing_maps = [affine_map<(f, h, w, c, n, y, x) -> (n, y + h, x + w, c)>,
      affine_map<(f, h, w, c, n, y, x) -> (n, y, x, f)>, affine_map<(f, h, w, c, n, y, x) -> (f, h, w, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}
      ins(%input, %grad_output : tensor<2x6x7x8xf16>, tensor<2x4x5x8xf16>) outs(%zeros : tensor<8x3x3x8xf32>) {
  ^bb0(%left: f16, %right: f16, %sum: f32):
    %left.wide = arith.extf %left : f16 to f32
    %right.wide = arith.extf %right : f16 to f32
    %term = arith.mulf %left.wide, %right.wide : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<8x3x3x8xf32>
  %empty.1 = tensor.empty() : tensor<8x3x3x8xf16>
  %grad_weight = linalg.generic {indexing_maps = [affine_map<(f, h, w, c) -> (f, h, w, c)>,
      affine_map<(f, h, w, c) -> (f, h, w, c)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%product : tensor<8x3x3x8xf32>) outs(%empty.1 : tensor<8x3x3x8xf16>) {
  ^bb0(%sum.1: f32, %unused: f16):
    %rounded = arith.truncf %sum.1 : f32 to f16
    linalg.yield %rounded : f16
  } -> tensor<8x3x3x8xf16>
  return %grad_weight : tensor<8x3x3x8xf16>
}
