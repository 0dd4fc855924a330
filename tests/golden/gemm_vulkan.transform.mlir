module attributes {transform.with_named_sequence} {
  transform.named_sequence @map_to_workgroups(%arg0: !transform.any_op {transform.readonly}) {
    transform.iree.forall_to_workgroup %arg0 : (!transform.any_op) -> ()
    transform.yield 
  }
  transform.named_sequence @simplify(%arg0: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %arg0 {
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_cse to %arg0 : !transform.any_op
    transform.yield 
  }
  transform.named_sequence @__transform_main(%arg0: !transform.any_op {transform.readonly}) {
    %0 = transform.structured.match ops{["func.func"]} attributes {sym_name = "implicit_gemm_0"} in %arg0 : (!transform.any_op) -> !transform.any_op
    %1 = transform.structured.match attributes {role = "move"} in %0 : (!transform.any_op) -> !transform.any_op
    %tiled_op, %forall_op = transform.structured.tile_using_forall %1 num_threads [8, 8](mapping = [#gpu.thread<linear_dim_1>, #gpu.thread<linear_dim_0>]) : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %2 = transform.param.constant "single" -> !transform.any_param
    transform.annotate %tiled_op "register_tile" = %2 : !transform.any_op, !transform.any_param
    %3 = transform.structured.match attributes {role = "multiply"} in %0 : (!transform.any_op) -> !transform.any_op
    %tiled_op_0, %forall_op_1 = transform.structured.tile_using_forall %3 num_threads [8, 8](mapping = [#gpu.thread<linear_dim_1>, #gpu.thread<linear_dim_0>]) : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %tiled_linalg_op, %loops:7 = transform.structured.tile_using_for %tiled_op_0 tile_sizes [0, 0, 1, 1, 1, 1, 4, 4, 4] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    %4 = transform.param.constant "single" -> !transform.any_param
    transform.annotate %tiled_linalg_op "register_tile" = %4 : !transform.any_op, !transform.any_param
    transform.loop.unroll %loops#1 factor = 2 : !transform.any_op
    transform.loop.unroll %loops#0 factor = 2 : !transform.any_op
    %5 = transform.structured.match attributes {role = "sums"} in %0 : (!transform.any_op) -> !transform.any_op
    %6 = transform.param.constant 2 : i64 -> !transform.any_param
    transform.annotate %5 "owner_axes" = %6 : !transform.any_op, !transform.any_param
    %7 = transform.structured.match attributes {role = "iterator"} in %0 : (!transform.any_op) -> !transform.any_op
    %8 = transform.param.constant 0 : i64 -> !transform.any_param
    transform.annotate %7 "owner_axes" = %8 : !transform.any_op, !transform.any_param
    %9 = transform.structured.match attributes {stage = "lhs"} in %0 : (!transform.any_op) -> !transform.any_op
    %10 = transform.param.constant "b128" -> !transform.any_param
    transform.annotate %9 "swizzle" = %10 : !transform.any_op, !transform.any_param
    %11 = transform.structured.match attributes {stage = "rhs"} in %0 : (!transform.any_op) -> !transform.any_op
    %12 = transform.param.constant "b128" -> !transform.any_param
    transform.annotate %11 "swizzle" = %12 : !transform.any_op, !transform.any_param
    %13 = transform.structured.match ops{["memref.alloc"]} in %0 : (!transform.any_op) -> !transform.any_op
    %14 = transform.param.constant 4 : i64 -> !transform.any_param
    transform.annotate %13 "shared_width" = %14 : !transform.any_op, !transform.any_param
    transform.include @map_to_workgroups failures(propagate) (%0) : (!transform.any_op) -> ()
    transform.iree.map_nested_forall_to_gpu_threads %0 workgroup_dims = [64, 1, 1] subgroup_size = 0 sync_after_distribution = false : (!transform.any_op) -> ()
    transform.include @simplify failures(propagate) (%0) : (!transform.any_op) -> ()
    transform.yield 
  }
}
