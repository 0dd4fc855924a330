func.func @main(%input: tensor<4x16x16x32xf16>, %grad_output: tensor<4x16x16x32xf16>) -> tensor<32x3x3x32xf16>
    attributes {convgen.problem = "{\"kind\": \"conv\", \"batch\": 4, \"in_channels\": 32, \"out_channels\": 32, \"size\": [16, 16], \"kernel\": [3, 3], \"stride\": [1, 1], \"padding\": [[1, 1], [1, 1]], \"dilation\": [1, 1], \"groups\": 1, \"op\": \"backward_weight\", \"layout\": \"channels_last\", \"dtype\": \"f16\", \"accumulator\": \"f32\", \"out_dtype\": \"f16\", \"epilogue\": {\"alpha\": 1.0, \"beta\": 0.0, \"scale\": false, \"bias\": false, \"activation\": null, \"output_zero_point\": 0}, \"input_zero_point\": 0, \"precision\": \"full\", \"strict\": false}"} {
  %empty = tensor.empty() : tensor<32x1024xf16>
  %lhs = linalg.generic {indexing_maps = [affine_map<(m, k) -> (m, k)>], iterator_types = ["parallel", "parallel"]}
      outs(%empty : tensor<32x1024xf16>) attrs = {view = "lhs"} {
  ^bb0(%unused: f16):
    %m = linalg.index 0 : index
    %k = linalg.index 1 : index
    %image, %y, %x = affine.delinearize_index %k into (4, 16, 16) : index, index, index
    %element = tensor.extract %grad_output[%image, %y, %x, %m] : tensor<4x16x16x32xf16>
    linalg.yield %element : f16
  } -> tensor<32x1024xf16>
  %zero = arith.constant 0.0 : f16
  %empty.1 = tensor.empty() : tensor<1024x288xf16>
  %rhs = linalg.generic {indexing_maps = [affine_map<(k, n) -> (k, n)>], iterator_types = ["parallel", "parallel"]}
      outs(%empty.1 : tensor<1024x288xf16>) attrs = {view = "rhs"} {
  ^bb0(%unused: f16):
    %k = linalg.index 0 : index
    %n = linalg.index 1 : index
    %image, %y, %x = affine.delinearize_index %k into (4, 16, 16) : index, index, index
    %tap_y, %tap_x, %in_channel = affine.delinearize_index %n into (3, 3, 32) : index, index, index
    %y.at = affine.apply affine_map<(y, tap_y) -> (y + tap_y - 1)>(%y, %tap_y)
    %c16 = arith.constant 16 : index
    %inside = arith.cmpi ult, %y.at, %c16 : index
    %x.at = affine.apply affine_map<(x, tap_x) -> (x + tap_x - 1)>(%x, %tap_x)
    %inside.1 = arith.cmpi ult, %x.at, %c16 : index
    %inside.2 = arith.andi %inside, %inside.1 : i1
    %value = scf.if %inside.2 -> f16 {
      %element = tensor.extract %input[%image, %y.at, %x.at, %in_channel] : tensor<4x16x16x32xf16>
      scf.yield %element : f16
    } else { scf.yield %zero : f16 }
    linalg.yield %value : f16
  } -> tensor<1024x288xf16>
  %zero.1 = arith.constant 0.0 : f32
  %empty.2 = tensor.empty() : tensor<32x288xf32>
  %zeros = linalg.fill ins(%zero.1 : f32) outs(%empty.2 : tensor<32x288xf32>) -> tensor<32x288xf32>
  %product = linalg.contract indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
      affine_map<(m, n, k) -> (m, n)>] ins(%lhs, %rhs : tensor<32x1024xf16>, tensor<1024x288xf16>)
      outs(%zeros : tensor<32x288xf32>) -> tensor<32x288xf32>
  %empty.3 = tensor.empty() : tensor<32x3x3x32xf32>
  %sums = linalg.generic {indexing_maps = [affine_map<(f, h, w, c) -> (f, h, w, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%empty.3 : tensor<32x3x3x32xf32>) {
  ^bb0(%earlier: f32):
    %f = linalg.index 0 : index
    %h = linalg.index 1 : index
    %w = linalg.index 2 : index
    %c = linalg.index 3 : index
    %flat = affine.linearize_index [%h, %w, %c] by (3, 3, 32) : index
    %element = tensor.extract %product[%f, %flat] : tensor<32x288xf32>
    linalg.yield %element : f32
  } -> tensor<32x3x3x32xf32>
  %empty.4 = tensor.empty() : tensor<32x3x3x32xf16>
  %grad_weight = linalg.generic {indexing_maps = [affine_map<(f, h, w, c) -> (f, h, w, c)>,
      affine_map<(f, h, w, c) -> (f, h, w, c)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%sums : tensor<32x3x3x32xf32>) outs(%empty.4 : tensor<32x3x3x32xf16>) {
  ^bb0(%sum: f32, %unused: f16):
    %rounded = arith.truncf %sum : f32 to f16
    linalg.yield %rounded : f16
  } -> tensor<32x3x3x32xf16>
  return %grad_weight : tensor<32x3x3x32xf16>
}
