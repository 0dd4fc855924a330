func.func @main(%input: tensor<4x16x16x32xf32>, %weight: tensor<32x3x3x32xf32>,
    %bias: tensor<32xf32>) -> tensor<4x16x16x32xf32>
    attributes {convgen.problem = "{\"kind\": \"conv\", \"batch\": 4, \"in_channels\": 32, \"out_channels\": 32, \"size\": [16, 16], \"kernel\": [3, 3], \"stride\": [1, 1], \"padding\": [[1, 1], [1, 1]], \"dilation\": [1, 1], \"groups\": 1, \"op\": \"forward\", \"layout\": \"channels_last\", \"dtype\": \"f32\", \"accumulator\": \"f32\", \"out_dtype\": \"f32\", \"epilogue\": {\"alpha\": 1.0, \"beta\": 0.0, \"scale\": false, \"bias\": true, \"activation\": \"relu\", \"output_zero_point\": 0}, \"input_zero_point\": 0, \"precision\": \"full\", \"strict\": false}"} {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<1024x288xf32>
  %lhs = linalg.generic {indexing_maps = [affine_map<(m, k) -> (m, k)>], iterator_types = ["parallel", "parallel"]}
      outs(%empty : tensor<1024x288xf32>) attrs = {view = "lhs"} {
  ^bb0(%unused: f32):
    %m = linalg.index 0 : index
    %k = linalg.index 1 : index
    %image, %y, %x = affine.delinearize_index %m into (4, 16, 16) : index, index, index
    %tap_y, %tap_x, %in_channel = affine.delinearize_index %k into (3, 3, 32) : index, index, index
    %y.at = affine.apply affine_map<(y, tap_y) -> (y + tap_y - 1)>(%y, %tap_y)
    %c16 = arith.constant 16 : index
    %inside = arith.cmpi ult, %y.at, %c16 : index
    %x.at = affine.apply affine_map<(x, tap_x) -> (x + tap_x - 1)>(%x, %tap_x)
    %inside.1 = arith.cmpi ult, %x.at, %c16 : index
    %inside.2 = arith.andi %inside, %inside.1 : i1
    %value = scf.if %inside.2 -> f32 {
      %element = tensor.extract %input[%image, %y.at, %x.at, %in_channel] : tensor<4x16x16x32xf32>
      scf.yield %element : f32
    } else { scf.yield %zero : f32 }
    linalg.yield %value : f32
  } -> tensor<1024x288xf32>
  %empty.1 = tensor.empty() : tensor<288x32xf32>
  %rhs = linalg.generic {indexing_maps = [affine_map<(k, n) -> (k, n)>], iterator_types = ["parallel", "parallel"]}
      outs(%empty.1 : tensor<288x32xf32>) attrs = {view = "rhs"} {
  ^bb0(%unused: f32):
    %k = linalg.index 0 : index
    %n = linalg.index 1 : index
    %tap_y, %tap_x, %in_channel = affine.delinearize_index %k into (3, 3, 32) : index, index, index
    %element = tensor.extract %weight[%n, %tap_y, %tap_x, %in_channel] : tensor<32x3x3x32xf32>
    linalg.yield %element : f32
  } -> tensor<288x32xf32>
  %empty.2 = tensor.empty() : tensor<1024x32xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty.2 : tensor<1024x32xf32>) -> tensor<1024x32xf32>
  %product = linalg.contract indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
      affine_map<(m, n, k) -> (m, n)>] ins(%lhs, %rhs : tensor<1024x288xf32>, tensor<288x32xf32>)
      outs(%zeros : tensor<1024x32xf32>) -> tensor<1024x32xf32>
  %empty.3 = tensor.empty() : tensor<4x16x16x32xf32>
  %sums = linalg.generic {indexing_maps = [affine_map<(n, h, w, c) -> (n, h, w, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%empty.3 : tensor<4x16x16x32xf32>) {
  ^bb0(%earlier: f32):
    %n = linalg.index 0 : index
    %h = linalg.index 1 : index
    %w = linalg.index 2 : index
    %c = linalg.index 3 : index
    %flat = affine.linearize_index [%n, %h, %w] by (4, 16, 16) : index
    %element = tensor.extract %product[%flat, %c] : tensor<1024x32xf32>
    linalg.yield %element : f32
  } -> tensor<4x16x16x32xf32>
  %empty.4 = tensor.empty() : tensor<4x16x16x32xf32>
  %output = linalg.generic {indexing_maps = [affine_map<(n, h, w, c) -> (n, h, w, c)>, affine_map<(n, h, w, c) -> (c)>,
      affine_map<(n, h, w, c) -> (n, h, w, c)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%sums, %bias : tensor<4x16x16x32xf32>, tensor<32xf32>) outs(%empty.4 : tensor<4x16x16x32xf32>) {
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
