func.func @main(%input: tensor<4x16x16x32xf32>, %weight: tensor<32x3x3x32xf32>,
    %bias: tensor<32xf32>) -> tensor<4x16x16x32xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %input low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%n.pad: index, %h.pad: index, %w.pad: index, %c.pad: index):
    tensor.yield %zero : f32
  } : tensor<4x16x16x32xf32> to tensor<4x18x18x32xf32>
  %empty = tensor.empty() : tensor<4x16x16x32xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<4x16x16x32xf32>) -> tensor<4x16x16x32xf32>
  %product = linalg.conv_2d_nhwc_fhwc {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>}
      ins(%padded, %weight : tensor<4x18x18x32xf32>, tensor<32x3x3x32xf32>)
      outs(%zeros : tensor<4x16x16x32xf32>) -> tensor<4x16x16x32xf32>
  %empty.1 = tensor.empty() : tensor<4x16x16x32xf32>
  %output = linalg.generic {indexing_maps = [affine_map<(n, h, w, c) -> (n, h, w, c)>, affine_map<(n, h, w, c) -> (c)>,
      affine_map<(n, h, w, c) -> (n, h, w, c)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%product, %bias : tensor<4x16x16x32xf32>, tensor<32xf32>) outs(%empty.1 : tensor<4x16x16x32xf32>) {
  ^bb0(%sum: f32, %bias.at: f32, %unused: f32):
    %biased = arith.addf %sum, %bias.at : f32
    %activated = func.call @relu(%biased) : (f32) -> f32
    linalg.yield %activated : f32
  } -> tensor<4x16x16x32xf32>
  return %output : tensor<4x16x16x32xf32>
}
func.func private @relu(%y: f32) -> f32 attributes {convgen.activation = "relu"} {
  %c0 = arith.constant 0.0 : f32
  %maximum = arith.maximumf %y, %c0 : f32
  return %maximum : f32
}
