// Change a value to change the kernel, or delete its two lines to have it inferred.
!op = !transform.any_op
!value = !transform.any_param
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%payload: !op {transform.readonly}) {
    %op = transform.structured.match ops{["linalg.conv_2d_nhwc_fhwc"]} in %payload : (!op) -> !op

    // Turn the op into matrix products, of M × K by K × N.
    %method = transform.param.constant "winograd" -> !value
    transform.annotate %op "convgen.method" = %method : !op, !value
    %winograd = transform.param.constant [2, 2] -> !value
    transform.annotate %op "convgen.winograd" = %winograd : !op, !value

    // Cut K into intervals, whose partial sums a last step adds up.
    %split_k = transform.param.constant 1 -> !value
    transform.annotate %op "convgen.split_k" = %split_k : !op, !value

    // Cut the products into blocks. A block is tile × partition elements for each of its owners.
    %partition = transform.param.constant [4, 2, 32] -> !value
    transform.annotate %op "convgen.partition" = %partition : !op, !value

    // Multiply them tile by tile, with the sums in registers.
    %tile_kind = transform.param.constant "register" -> !value
    transform.annotate %op "convgen.tile_kind" = %tile_kind : !op, !value
    %tile = transform.param.constant [4, 16, 1] -> !value
    transform.annotate %op "convgen.tile" = %tile : !op, !value

    transform.yield
  }
}
