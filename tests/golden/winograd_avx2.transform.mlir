// Change a size or a value to change the kernel. Delete a value's lines to have it inferred.
!op = !transform.any_op
!size = !transform.param<i64>
!value = !transform.any_param
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%payload: !op {transform.readonly}) {
    %product = transform.structured.match ops{["linalg.contract"]} in %payload : (!op) -> !op

    // A block of the result for each item of work, which any thread takes.
    %block_n = transform.param.constant 32 : i64 -> !size
    %block, %blocks = transform.structured.tile_using_forall %product tile_sizes [0, %block_n, 0]
        : (!op, !size) -> (!op, !op)

    // The tiles, whose sums stay in registers.
    %tile_n = transform.param.constant 16 : i64 -> !size
    %tile.n, %tiles.n = transform.structured.tile_using_for %block tile_sizes [0, %tile_n, 0]
        : (!op, !size) -> (!op, !op)

    // What no loop can say.
    %method = transform.param.constant "winograd" -> !value
    transform.annotate %tile.n "convgen.method" = %method : !op, !value
    %tile_kind = transform.param.constant "register" -> !value
    transform.annotate %tile.n "convgen.tile_kind" = %tile_kind : !op, !value
    %tile = transform.param.constant [4, 0, 1] -> !value
    transform.annotate %tile.n "convgen.tile" = %tile : !op, !value
    %partition = transform.param.constant [4, 0, 32] -> !value
    transform.annotate %tile.n "convgen.partition" = %partition : !op, !value
    %split_k = transform.param.constant 1 -> !value
    transform.annotate %tile.n "convgen.split_k" = %split_k : !op, !value
    %winograd = transform.param.constant [2, 2] -> !value
    transform.annotate %tile.n "convgen.winograd" = %winograd : !op, !value
    transform.yield
  }
}
