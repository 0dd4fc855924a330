// The steps that every GPU script shares. Each takes a kernel's function.
module attributes {transform.with_named_sequence} {
  // The outermost scf.forall is the grid.
  transform.named_sequence @map_to_workgroups(%kernel: !transform.any_op {transform.readonly}) {
    transform.iree.forall_to_workgroup %kernel : (!transform.any_op) -> ()
    transform.yield
  }

  // Folds the offsets of unrolled tiles to constants, which is what lets sums live in registers.
  transform.named_sequence @simplify(%kernel: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %kernel {
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_cse to %kernel : !transform.any_op
    transform.yield
  }
}
