// Change a value to change the kernel, or delete its two lines to have it inferred.
!op = !transform.any_op
!value = !transform.any_param
#parallel = #linalg.iterator_type<parallel>
#reduction = #linalg.iterator_type<reduction>
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%payload: !op {transform.readonly}) {
    %op = transform.structured.match ops{["linalg.generic"]}
        attributes {iterator_types = [#parallel, #parallel, #parallel, #parallel, #reduction, #reduction, #reduction]} in %payload : (!op) -> !op

    // Turn the op into matrix products, of M × K by K × N.
    %method = transform.param.constant "implicit_gemm" -> !value
    transform.annotate %op "convgen.method" = %method : !op, !value

    // Cut K into intervals, whose partial sums a last step adds up.
    %split_k = transform.param.constant 2 -> !value
    transform.annotate %op "convgen.split_k" = %split_k : !op, !value

    // Cut the products into blocks. A block is tile × partition elements for each of its owners.
    %stage = transform.param.constant [1, 1, 1] -> !value
    transform.annotate %op "convgen.stage" = %stage : !op, !value
    %partition = transform.param.constant [1, 1, 2] -> !value
    transform.annotate %op "convgen.partition" = %partition : !op, !value
    %persistent = transform.param.constant false -> !value
    transform.annotate %op "convgen.persistent" = %persistent : !op, !value

    // Bring each block's operands through a ring of slots in shared memory.
    %depth = transform.param.constant 5 -> !value
    transform.annotate %op "convgen.depth" = %depth : !op, !value
    %algorithm = transform.param.constant "simple_async_strided" -> !value
    transform.annotate %op "convgen.algorithm" = %algorithm : !op, !value
    %fillers = transform.param.constant 0 -> !value
    transform.annotate %op "convgen.fillers" = %fillers : !op, !value
    %prefetch = transform.param.constant false -> !value
    transform.annotate %op "convgen.prefetch" = %prefetch : !op, !value
    %swizzle = transform.param.constant ["b32", "none"] -> !value
    transform.annotate %op "convgen.swizzle" = %swizzle : !op, !value

    // Multiply them tile by tile, with the sums in registers.
    %tile_kind = transform.param.constant "mma" -> !value
    transform.annotate %op "convgen.tile_kind" = %tile_kind : !op, !value
    %tile = transform.param.constant [16, 8, 16] -> !value
    transform.annotate %op "convgen.tile" = %tile : !op, !value
    %partition_buffering = transform.param.constant "single" -> !value
    transform.annotate %op "convgen.partition_buffering" = %partition_buffering : !op, !value

    transform.yield
  }
}
