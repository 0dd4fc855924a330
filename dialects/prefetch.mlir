// A cursor is an address, and the bytes by which each step of a multiply along K advances it.

func.func private @aim_cursor(%cursor: memref<2xindex>, %address: index, %stride: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  memref.store %address, %cursor[%c0] : memref<2xindex>
  memref.store %stride, %cursor[%c1] : memref<2xindex>
  return
}

// Returns where it was.
func.func private @advance_cursor(%cursor: memref<2xindex>) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %address = memref.load %cursor[%c0] : memref<2xindex>
  %stride = memref.load %cursor[%c1] : memref<2xindex>
  %next = arith.addi %address, %stride : index
  memref.store %next, %cursor[%c0] : memref<2xindex>
  return %address : index
}
