// The steps that every CPU schedule shares. Each takes the function of one step of a kernel.
module attributes {transform.with_named_sequence} {

  // Turns the vectorised multiply and reduction into one `vector.contract`, and gives the tile
  // loops the very bounds that the payload's loops have, so that they can be fused.
  transform.named_sequence @form_contraction(%step: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %step {
      transform.apply_patterns.vector.reduction_to_contract
      transform.apply_patterns.memref.fold_memref_alias_ops
    } : !transform.any_op
    transform.yield
  }

  // Carries a tile's sums through the reduction loops as values, hands them straight to the
  // code that stores them, and drops the buffer that held them.
  transform.named_sequence @hoist_accumulators(%step: !transform.any_op {transform.consumed}) {
    transform.apply_cse to %step : !transform.any_op
    %hoisted = transform.structured.hoist_redundant_vector_transfers %step
      : (!transform.any_op) -> !transform.any_op
    transform.memref.erase_dead_alloc_and_stores %hoisted : (!transform.any_op) -> ()
    transform.yield
  }

  // Within a thread, the loops over tiles run one after another.
  transform.named_sequence @serialize_tiles(%step: !transform.any_op {transform.consumed}) {
    %serial = transform.apply_registered_pass "iree-codegen-forall-to-for" to %step
      : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
