module attributes {transform.with_named_sequence} {
  transform.named_sequence @form_contraction(%arg0: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %arg0 {
      transform.apply_patterns.vector.reduction_to_contract
      transform.apply_patterns.memref.fold_memref_alias_ops
    } : !transform.any_op
    transform.yield 
  }
  transform.named_sequence @hoist_accumulators(%arg0: !transform.any_op {transform.consumed}) {
    transform.apply_cse to %arg0 : !transform.any_op
    %0 = transform.structured.hoist_redundant_vector_transfers %arg0 : (!transform.any_op) -> !transform.any_op
    transform.memref.erase_dead_alloc_and_stores %0 : (!transform.any_op) -> ()
    transform.yield 
  }
  transform.named_sequence @serialize_tiles(%arg0: !transform.any_op {transform.consumed}) {
    %0 = transform.apply_registered_pass "iree-codegen-forall-to-for" to %arg0 : (!transform.any_op) -> !transform.any_op
    transform.yield 
  }
  transform.named_sequence @__transform_main(%arg0: !transform.any_op {transform.readonly}) {
    %0 = transform.structured.match ops{["func.func"]} attributes {sym_name = "step_0"} in %arg0 : (!transform.any_op) -> !transform.any_op
    %1 = transform.structured.match ops{["scf.forall"]} in %0 : (!transform.any_op) -> !transform.any_op
    %2 = transform.structured.match ops{["linalg.fill"]} in %0 : (!transform.any_op) -> !transform.any_op
    %tiled_op, %forall_op = transform.structured.tile_using_forall %2 tile_sizes [1, 1] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %3 = transform.structured.match ops{["linalg.generic"]} in %0 : (!transform.any_op) -> !transform.any_op
    %tiled_op_0, %forall_op_1 = transform.structured.tile_using_forall %3 tile_sizes [1, 1] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %tiled_linalg_op, %loops:2 = transform.structured.tile_using_for %tiled_op_0 tile_sizes [0, 0, 0, 0, 0, 1, 1] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op)
    transform.structured.vectorize %tiled_op vector_sizes [1, 1, 4, 1, 8] : !transform.any_op
    transform.structured.vectorize %tiled_linalg_op vector_sizes [1, 1, 4, 1, 8, 1, 1] : !transform.any_op
    transform.include @form_contraction failures(propagate) (%0) : (!transform.any_op) -> ()
    %4 = transform.structured.match ops{["vector.contract"]} in %0 : (!transform.any_op) -> !transform.any_op
    transform.annotate %4 "convgen.registers" : !transform.any_op
    %5 = transform.loop.fuse_sibling %forall_op into %forall_op_1 : (!transform.any_op, !transform.any_op) -> !transform.any_op
    %6 = transform.loop.fuse_sibling %5 into %1 : (!transform.any_op, !transform.any_op) -> !transform.any_op
    transform.include @hoist_accumulators failures(propagate) (%0) : (!transform.any_op) -> ()
    %7 = transform.structured.match ops{["func.func"]} attributes {sym_name = "step_0"} in %arg0 : (!transform.any_op) -> !transform.any_op
    transform.include @serialize_tiles failures(propagate) (%7) : (!transform.any_op) -> ()
    transform.yield 
  }
}
