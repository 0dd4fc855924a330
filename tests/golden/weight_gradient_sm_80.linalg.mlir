func.func @main(%input: tensor<4x16x16x32xf16>, %grad_output: tensor<4x16x16x32xf16>) -> tensor<32x3x3x32xf16> {
  %zero = arith.constant 0.0 : f16
  %padded = tensor.pad %input low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%n.pad: index, %h.pad: index, %w.pad: index, %c.pad: index):
    tensor.yield %zero : f16
  } : tensor<4x16x16x32xf16> to tensor<4x18x18x32xf16>
  %zero.1 = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<32x3x3x32xf32>
  %zeros = linalg.fill ins(%zero.1 : f32) outs(%empty : tensor<32x3x3x32xf32>) -> tensor<32x3x3x32xf32>
  %product = linalg.generic {indexing_maps = [affine_map<(f, h, w, c, n, y, x) -> (n, y + h, x + w, c)>,
      affine_map<(f, h, w, c, n, y, x) -> (n, y, x, f)>, affine_map<(f, h, w, c, n, y, x) -> (f, h, w, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}
      ins(%padded, %grad_output : tensor<4x18x18x32xf16>, tensor<4x16x16x32xf16>) outs(%zeros : tensor<32x3x3x32xf32>) {
  ^bb0(%left: f16, %right: f16, %sum: f32):
    %left.wide = arith.extf %left : f16 to f32
    %right.wide = arith.extf %right : f16 to f32
    %term = arith.mulf %left.wide, %right.wide : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<32x3x3x32xf32>
  %empty.1 = tensor.empty() : tensor<32x3x3x32xf16>
  %grad_weight = linalg.generic {indexing_maps = [affine_map<(f, h, w, c) -> (f, h, w, c)>,
      affine_map<(f, h, w, c) -> (f, h, w, c)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%product : tensor<32x3x3x32xf32>) outs(%empty.1 : tensor<32x3x3x32xf16>) {
  ^bb0(%sum: f32, %unused: f16):
    %rounded = arith.truncf %sum : f32 to f16
    linalg.yield %rounded : f16
  } -> tensor<32x3x3x32xf16>
  return %grad_weight : tensor<32x3x3x32xf16>
}
