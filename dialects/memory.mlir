// 64-bit words at raw addresses, which the threads of a CPU kernel share. All are used as indices.
module {
  func.func private @load_word(%address: index) -> index {
    %pointer = func.call @pointer(%address) : (index) -> !llvm.ptr
    %word = llvm.load %pointer : !llvm.ptr -> i64
    %value = arith.index_cast %word : i64 to index
    return %value : index
  }

  func.func private @store_word(%address: index, %value: index) {
    %pointer = func.call @pointer(%address) : (index) -> !llvm.ptr
    %word = arith.index_cast %value : index to i64
    llvm.store %word, %pointer : i64, !llvm.ptr
    return
  }

  // The rest are atomic.
  func.func private @observe(%address: index) -> index {
    %pointer = func.call @pointer(%address) : (index) -> !llvm.ptr
    %word = llvm.load %pointer atomic acquire <alignment = 8> : !llvm.ptr -> i64
    %value = arith.index_cast %word : i64 to index
    return %value : index
  }

  func.func private @fetch_add(%address: index, %amount: index) -> index {
    %pointer = func.call @pointer(%address) : (index) -> !llvm.ptr
    %word = arith.index_cast %amount : index to i64
    %old = llvm.atomicrmw add %pointer, %word seq_cst : !llvm.ptr, i64
    %value = arith.index_cast %old : i64 to index
    return %value : index
  }

  func.func private @exchange(%address: index, %new: index) -> index {
    %pointer = func.call @pointer(%address) : (index) -> !llvm.ptr
    %word = arith.index_cast %new : index to i64
    %old = llvm.atomicrmw xchg %pointer, %word seq_cst : !llvm.ptr, i64
    %value = arith.index_cast %old : i64 to index
    return %value : index
  }

  // Returns whether it swapped.
  func.func private @compare_and_swap(%address: index, %expected: index, %new: index) -> i1 {
    %pointer = func.call @pointer(%address) : (index) -> !llvm.ptr
    %before = arith.index_cast %expected : index to i64
    %after = arith.index_cast %new : index to i64
    %outcome = llvm.cmpxchg %pointer, %before, %after seq_cst seq_cst : !llvm.ptr, i64
    %swapped = llvm.extractvalue %outcome[1] : !llvm.struct<(i64, i1)>
    return %swapped : i1
  }

  func.func private @pointer(%address: index) -> !llvm.ptr {
    %word = arith.index_cast %address : index to i64
    %pointer = llvm.inttoptr %word : i64 to !llvm.ptr
    return %pointer : !llvm.ptr
  }

  func.func private @address(%pointer: !llvm.ptr) -> index {
    %word = llvm.ptrtoint %pointer : !llvm.ptr to i64
    %address = arith.index_cast %word : i64 to index
    return %address : index
  }
}
