// Change a size or a value to change the kernel. Delete a value's lines to have it inferred.
!op = !transform.any_op
!size = !transform.param<i64>
!value = !transform.any_param
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%payload: !op {transform.readonly}) {
    %product = transform.structured.match ops{["linalg.contract"]} in %payload : (!op) -> !op
    %lhs = transform.get_producer_of_operand %product[0] : (!op) -> !op
    %rhs = transform.get_producer_of_operand %product[1] : (!op) -> !op
    %views = transform.merge_handles %lhs, %rhs : !op

    // Split-K: this many partial products, and then their sum.
    %init, %split, %sum, %splits = transform.structured.tile_reduction_using_forall %product
        by num_threads = [0, 0, 4] : (!op) -> (!op, !op, !op, !op)

    // A block of the result for each workgroup.
    %block_m = transform.param.constant 16 : i64 -> !size
    %block_n = transform.param.constant 32 : i64 -> !size
    %block, %blocks = transform.structured.tile_using_forall %split tile_sizes [%block_m, %block_n, 0]
        (mapping = [#gpu.block<y>, #gpu.block<x>]) : (!op, !size, !size) -> (!op, !op)
    %persistent = transform.param.constant false -> !value
    transform.annotate %blocks "convgen.persistent" = %persistent : !op, !value

    // A stage for each step along K.
    %stage_k = transform.param.constant 64 : i64 -> !size
    %stage, %stages = transform.structured.tile_using_for %block tile_sizes [0, 0, %stage_k]
        : (!op, !size) -> (!op, !op)

    // The gathers move into the loops, where each fills a stage.
    %in.splits, %splits.1 = transform.structured.fuse_into_containing_op %views into %splits
        : (!op, !op) -> (!op, !op)
    %in.blocks, %blocks.1 = transform.structured.fuse_into_containing_op %in.splits into %blocks
        : (!op, !op) -> (!op, !op)
    %fills, %stages.1 = transform.structured.fuse_into_containing_op %in.blocks into %stages
        : (!op, !op) -> (!op, !op)
    %lhs.fill = transform.get_producer_of_operand %stage[0] : (!op) -> !op
    %swizzle.lhs = transform.param.constant "b32" -> !value
    transform.annotate %lhs.fill "convgen.swizzle" = %swizzle.lhs : !op, !value
    %rhs.fill = transform.get_producer_of_operand %stage[1] : (!op) -> !op
    %swizzle.rhs = transform.param.constant "b64" -> !value
    transform.annotate %rhs.fill "convgen.swizzle" = %swizzle.rhs : !op, !value
    %algorithm = transform.param.constant "simple_async_strided" -> !value
    transform.annotate %fills "convgen.algorithm" = %algorithm : !op, !value
    %depth = transform.param.constant 5 -> !value
    transform.annotate %fills "convgen.depth" = %depth : !op, !value
    %fillers = transform.param.constant 0 -> !value
    transform.annotate %fills "convgen.fillers" = %fillers : !op, !value
    %prefetch = transform.param.constant false -> !value
    transform.annotate %fills "convgen.prefetch" = %prefetch : !op, !value

    // Each warp's part.
    %owner_m = transform.param.constant 16 : i64 -> !size
    %owner_n = transform.param.constant 8 : i64 -> !size
    %owner, %owners = transform.structured.tile_using_forall %stage tile_sizes [%owner_m, %owner_n, 0]
        (mapping = [#gpu.warp<y>, #gpu.warp<x>]) : (!op, !size, !size) -> (!op, !op)

    // The tiles, whose sums stay in registers.
    %tile_k = transform.param.constant 16 : i64 -> !size
    %tile.k, %tiles.k = transform.structured.tile_using_for %owner tile_sizes [0, 0, %tile_k]
        : (!op, !size) -> (!op, !op)
    %tile_m = transform.param.constant 16 : i64 -> !size
    %tile.m, %tiles.m = transform.structured.tile_using_for %tile.k tile_sizes [%tile_m, 0, 0]
        : (!op, !size) -> (!op, !op)
    %tile_n = transform.param.constant 8 : i64 -> !size
    %tile.n, %tiles.n = transform.structured.tile_using_for %tile.m tile_sizes [0, %tile_n, 0]
        : (!op, !size) -> (!op, !op)

    // What no loop can say.
    %method = transform.param.constant "implicit_gemm" -> !value
    transform.annotate %tile.n "convgen.method" = %method : !op, !value
    %tile_kind = transform.param.constant "mma" -> !value
    transform.annotate %tile.n "convgen.tile_kind" = %tile_kind : !op, !value
    %partition_buffering = transform.param.constant "double" -> !value
    transform.annotate %tile.n "convgen.partition_buffering" = %partition_buffering : !op, !value
    transform.yield
  }
}
