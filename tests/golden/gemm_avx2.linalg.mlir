#map = affine_map<(d0, d1, d2, d3, d4, d5, d6) -> (d0, d2, d5, d6)>
#map1 = affine_map<(d0, d1, d2, d3, d4, d5, d6) -> (d1, d3, d5, d6, d4)>
#map2 = affine_map<(d0, d1, d2, d3, d4, d5, d6) -> (d0, d1, d2, d3, d4)>
#pipeline_layout = #hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>, #hal.pipeline.binding<storage_buffer>, #hal.pipeline.binding<storage_buffer>]>
#pipeline_layout1 = #hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>
#translation = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>
module {
  hal.executable.source private @kernel {
    hal.executable.export public @main ordinal(0) layout(#pipeline_layout) count(%arg0: !hal.device) -> (index, index, index) {
      %c1 = arith.constant 1 : index
      hal.return %c1, %c1, %c1 : index, index, index
    }
    hal.executable.export public @entry_points ordinal(1) layout(#pipeline_layout1) count(%arg0: !hal.device) -> (index, index, index) {
      %c1 = arith.constant 1 : index
      hal.return %c1, %c1, %c1 : index, index, index
    }
    builtin.module {
      func.func private @relax() {
        llvm.inline_asm has_side_effects "pause", ""  : () -> ()
        return
      }
      func.func private @float_mode() -> i64 {
        %c1_i32 = arith.constant 1 : i32
        %0 = llvm.alloca %c1_i32 x i32 : (i32) -> !llvm.ptr
        llvm.call_intrinsic "llvm.x86.sse.stmxcsr"(%0) : (!llvm.ptr) -> ()
        %1 = llvm.load %0 : !llvm.ptr -> i32
        %2 = arith.extui %1 : i32 to i64
        return %2 : i64
      }
      func.func private @set_float_mode(%arg0: i64) {
        %c1_i32 = arith.constant 1 : i32
        %0 = llvm.alloca %c1_i32 x i32 : (i32) -> !llvm.ptr
        %1 = arith.trunci %arg0 : i64 to i32
        llvm.store %1, %0 : i32, !llvm.ptr
        llvm.call_intrinsic "llvm.x86.sse.ldmxcsr"(%0) : (!llvm.ptr) -> ()
        return
      }
      func.func private @kernel_float_mode() -> i64 {
        %c40896_i64 = arith.constant 40896 : i64
        return %c40896_i64 : i64
      }
      func.func private @call_address(%arg0: !llvm.ptr, %arg1: !llvm.ptr) attributes {llvm.no_inline, no_inline} {
        llvm.inline_asm has_side_effects "push %rbp; mov %rsp, %rbp; and $$-16, %rsp; call *%rsi; leave", "{rsi},{rdi},~{memory}" %arg0, %arg1 : (!llvm.ptr, !llvm.ptr) -> ()
        return
      }
      func.func private @step_0(%arg0: index, %arg1: index, %arg2: index) attributes {llvm.no_inline, no_inline} {
        %c48 = arith.constant 48 : index
        %0 = arith.addi %arg0, %c48 : index
        %1 = arith.index_cast %0 : index to i64
        %2 = llvm.inttoptr %1 : i64 to !llvm.ptr
        %3 = llvm.load %2 : !llvm.ptr -> i64
        %4 = arith.index_cast %3 : i64 to index
        %c8 = arith.constant 8 : index
        %5 = arith.addi %0, %c8 : index
        %6 = arith.index_cast %5 : index to i64
        %7 = llvm.inttoptr %6 : i64 to !llvm.ptr
        %8 = llvm.load %7 : !llvm.ptr -> i64
        %9 = arith.index_cast %8 : i64 to index
        %c16 = arith.constant 16 : index
        %10 = arith.addi %0, %c16 : index
        %11 = arith.index_cast %10 : index to i64
        %12 = llvm.inttoptr %11 : i64 to !llvm.ptr
        %13 = llvm.load %12 : !llvm.ptr -> i64
        %14 = arith.index_cast %13 : i64 to index
        %15 = llvm.mlir.zero : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>
        %16 = arith.index_cast %14 : index to i64
        %17 = llvm.inttoptr %16 : i64 to !llvm.ptr
        %18 = llvm.insertvalue %17, %15[0] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %19 = llvm.insertvalue %17, %18[1] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %20 = builtin.unrealized_conversion_cast %19 : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> to memref<?xf32>
        %21 = arith.index_cast %4 : index to i64
        %22 = llvm.inttoptr %21 : i64 to !llvm.ptr
        %23 = llvm.insertvalue %22, %15[0] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %24 = llvm.insertvalue %22, %23[1] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %25 = builtin.unrealized_conversion_cast %24 : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> to memref<?xf32>
        %26 = arith.index_cast %9 : index to i64
        %27 = llvm.inttoptr %26 : i64 to !llvm.ptr
        %28 = llvm.insertvalue %27, %15[0] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %29 = llvm.insertvalue %27, %28[1] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %30 = builtin.unrealized_conversion_cast %29 : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> to memref<?xf32>
        %31 = arith.index_cast %arg1 : index to i64
        %32 = llvm.inttoptr %31 : i64 to !llvm.ptr
        %33 = llvm.insertvalue %32, %15[0] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %34 = llvm.insertvalue %32, %33[1] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %c256 = arith.constant 256 : index
        %35 = arith.addi %arg1, %c256 : index
        %36 = arith.index_cast %35 : index to i64
        %37 = llvm.inttoptr %36 : i64 to !llvm.ptr
        %38 = llvm.insertvalue %37, %15[0] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %39 = llvm.insertvalue %37, %38[1] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %c40 = arith.constant 40 : index
        %40 = arith.addi %arg0, %c40 : index
        %41 = arith.index_cast %40 : index to i64
        %42 = llvm.inttoptr %41 : i64 to !llvm.ptr
        %43 = llvm.load %42 : !llvm.ptr -> i64
        %c1 = arith.constant 1 : index
        %44 = arith.addi %arg2, %c1 : index
        %c0 = arith.constant 0 : index
        %cst = arith.constant 0.000000e+00 : f32
        %alloc = memref.alloc() : memref<1x1x4x1x8xf32>
        linalg.fill ins(%cst : f32) outs(%alloc : memref<1x1x4x1x8xf32>)
        %reinterpret_cast = memref.reinterpret_cast %25 to offset: [%c0], sizes: [1, 4, 1, 16], strides: [64, 16, 16, 1] : memref<?xf32> to memref<1x4x1x16xf32, strided<[64, 16, 16, 1], offset: ?>>
        %reinterpret_cast_0 = memref.reinterpret_cast %30 to offset: [%c0], sizes: [1, 1, 1, 16, 8], strides: [8, 8, 128, 8, 1] : memref<?xf32> to memref<1x1x1x16x8xf32, strided<[8, 8, 128, 8, 1], offset: ?>>
        linalg.generic {indexing_maps = [#map, #map1, #map2], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel", "reduction", "reduction"]} ins(%reinterpret_cast, %reinterpret_cast_0 : memref<1x4x1x16xf32, strided<[64, 16, 16, 1], offset: ?>>, memref<1x1x1x16x8xf32, strided<[8, 8, 128, 8, 1], offset: ?>>) outs(%alloc : memref<1x1x4x1x8xf32>) {
        ^bb0(%in: f32, %in_1: f32, %out: f32):
          %45 = arith.mulf %in, %in_1 : f32
          %46 = arith.addf %out, %45 : f32
          linalg.yield %46 : f32
        }
        scf.forall (%arg3, %arg4) in (1, 1) {
          %45 = vector.transfer_read %alloc[%arg3, %arg4, %c0, %c0, %c0], %cst {in_bounds = [true, true, true, true, true]} : memref<1x1x4x1x8xf32>, vector<1x1x4x1x8xf32>
          %46 = vector.extract %45[0, 0, 0, 0] : vector<8xf32> from vector<1x1x4x1x8xf32>
          %47 = vector.extract %45[0, 0, 1, 0] : vector<8xf32> from vector<1x1x4x1x8xf32>
          %48 = vector.extract %45[0, 0, 2, 0] : vector<8xf32> from vector<1x1x4x1x8xf32>
          %49 = vector.extract %45[0, 0, 3, 0] : vector<8xf32> from vector<1x1x4x1x8xf32>
          vector.store %46, %20[%c0] : memref<?xf32>, vector<8xf32>
          vector.store %47, %20[%c8] : memref<?xf32>, vector<8xf32>
          vector.store %48, %20[%c16] : memref<?xf32>, vector<8xf32>
          %c24 = arith.constant 24 : index
          vector.store %49, %20[%c24] : memref<?xf32>, vector<8xf32>
          %50 = arith.addi %arg3, %arg4 : index
          %c2 = arith.constant 2 : index
          %51 = arith.addi %arg3, %c2 : index
          %c4 = arith.constant 4 : index
          %52 = arith.muli %51, %c4 : index
          %53 = arith.muli %arg4, %c4 : index
          %54 = arith.addi %53, %c4 : index
          scf.for %arg5 = %53 to %54 step %c1 {
            %60 = arith.addi %52, %arg5 : index
            %61 = arith.muli %60, %c16 : index
            memref.prefetch %25[%61], read, locality<2>, data : memref<?xf32>
          }
          %55 = arith.muli %50, %c16 : index
          %56 = arith.addi %55, %c16 : index
          scf.for %arg5 = %55 to %56 step %c1 {
            %60 = arith.muli %arg5, %c8 : index
            memref.prefetch %30[%60], read, locality<2>, data : memref<?xf32>
          }
          %57 = arith.addi %arg3, %c1 : index
          %58 = arith.muli %57, %c4 : index
          %59 = arith.muli %arg4, %c8 : index
          scf.for %arg5 = %c0 to %c4 step %c1 {
            %60 = arith.addi %58, %arg5 : index
            %61 = arith.muli %60, %c8 : index
            %62 = arith.addi %59, %61 : index
            memref.prefetch %20[%62], read, locality<2>, data : memref<?xf32>
          }
        }
        return
      }
      func.func private @work(%arg0: !llvm.ptr) {
        %0 = llvm.ptrtoint %arg0 : !llvm.ptr to i64
        %1 = arith.index_cast %0 : i64 to index
        %2 = arith.index_cast %1 : index to i64
        %3 = llvm.inttoptr %2 : i64 to !llvm.ptr
        %4 = llvm.load %3 : !llvm.ptr -> i64
        %5 = arith.index_cast %4 : i64 to index
        %c24 = arith.constant 24 : index
        %6 = arith.addi %1, %c24 : index
        %7 = arith.index_cast %6 : index to i64
        %8 = llvm.inttoptr %7 : i64 to !llvm.ptr
        %9 = llvm.load %8 : !llvm.ptr -> i64
        %10 = arith.index_cast %9 : i64 to index
        %c256 = arith.constant 256 : index
        %11 = arith.addi %10, %c256 : index
        %c512 = arith.constant 512 : index
        %12 = arith.addi %10, %c512 : index
        %c40 = arith.constant 40 : index
        %13 = arith.addi %1, %c40 : index
        %14 = arith.index_cast %13 : index to i64
        %15 = llvm.inttoptr %14 : i64 to !llvm.ptr
        %16 = llvm.load %15 : !llvm.ptr -> i64
        %17 = arith.index_cast %10 : index to i64
        %18 = llvm.inttoptr %17 : i64 to !llvm.ptr
        %c1 = arith.constant 1 : index
        %19 = arith.index_cast %c1 : index to i64
        %20 = llvm.atomicrmw add %18, %19 seq_cst : !llvm.ptr, i64
        %21 = arith.index_cast %20 : i64 to index
        %c32 = arith.constant 32 : index
        %22 = arith.addi %1, %c32 : index
        %23 = arith.index_cast %22 : index to i64
        %24 = llvm.inttoptr %23 : i64 to !llvm.ptr
        %25 = llvm.load %24 : !llvm.ptr -> i64
        %26 = arith.index_cast %25 : i64 to index
        %27 = arith.muli %21, %c256 : index
        %28 = arith.addi %26, %27 : index
        %29 = call @float_mode() : () -> i64
        %30 = call @kernel_float_mode() : () -> i64
        call @set_float_mode(%30) : (i64) -> ()
        %c8 = arith.constant 8 : index
        %31 = arith.addi %1, %c8 : index
        %32 = arith.index_cast %31 : index to i64
        %33 = llvm.inttoptr %32 : i64 to !llvm.ptr
        %34 = llvm.load %33 : !llvm.ptr -> i64
        %35 = arith.index_cast %34 : i64 to index
        %c16 = arith.constant 16 : index
        %36 = arith.addi %1, %c16 : index
        %37 = arith.index_cast %36 : index to i64
        %38 = llvm.inttoptr %37 : i64 to !llvm.ptr
        %39 = llvm.load %38 : !llvm.ptr -> i64
        %40 = arith.index_cast %39 : i64 to index
        %c0 = arith.constant 0 : index
        %41 = scf.for %arg1 = %35 to %40 step %c1 iter_args(%arg2 = %c0) -> (index) {
          %42 = arith.cmpi eq, %arg1, %c0 : index
          %43 = arith.select %42, %c1, %c0 : index
          scf.while : () -> () {
            %50 = arith.index_cast %11 : index to i64
            %51 = llvm.inttoptr %50 : i64 to !llvm.ptr
            %52 = llvm.load %51 atomic acquire <alignment = 8> : !llvm.ptr -> i64
            %53 = arith.index_cast %52 : i64 to index
            %54 = arith.cmpi sge, %53, %arg2 : index
            %true = arith.constant true
            %55 = arith.xori %54, %true : i1
            scf.if %55 {
              func.call @relax() : () -> ()
            }
            scf.condition(%55)
          } do {
            scf.yield
          }
          %44 = scf.for %arg3 = %c0 to %5 step %c1 iter_args(%arg4 = %c0) -> (index) {
            %50 = arith.addi %21, %arg3 : index
            %51 = arith.remui %50, %5 : index
            %52 = arith.muli %43, %51 : index
            %53 = arith.divui %52, %5 : index
            %54 = arith.addi %51, %c1 : index
            %55 = arith.muli %43, %54 : index
            %56 = arith.divui %55, %5 : index
            %57 = scf.while (%arg5 = %arg4) : (index) -> index {
              %58 = arith.muli %51, %c32 : index
              %59 = arith.muli %58, %c8 : index
              %60 = arith.addi %12, %59 : index
              %61 = arith.muli %arg1, %c8 : index
              %62 = arith.addi %60, %61 : index
              %63 = arith.index_cast %62 : index to i64
              %64 = llvm.inttoptr %63 : i64 to !llvm.ptr
              %65 = llvm.atomicrmw add %64, %19 seq_cst : !llvm.ptr, i64
              %66 = arith.index_cast %65 : i64 to index
              %67 = arith.addi %53, %66 : index
              %68 = arith.cmpi slt, %67, %56 : index
              %69 = arith.andi %68, %42 : i1
              scf.if %69 {
                func.call @step_0(%1, %28, %67) : (index, index, index) -> ()
              }
              %70 = arith.addi %arg5, %c1 : index
              %71 = arith.select %68, %70, %arg5 : index
              scf.condition(%68) %71 : index
            } do {
            ^bb0(%arg5: index):
              scf.yield %arg5 : index
            }
            scf.yield %57 : index
          }
          %45 = arith.index_cast %11 : index to i64
          %46 = llvm.inttoptr %45 : i64 to !llvm.ptr
          %47 = arith.index_cast %44 : index to i64
          %48 = llvm.atomicrmw add %46, %47 seq_cst : !llvm.ptr, i64
          %49 = arith.addi %arg2, %43 : index
          scf.yield %49 : index
        }
        call @set_float_mode(%29) : (i64) -> ()
        return
      }
      func.func private @launch(%arg0: !llvm.ptr, %arg1: !llvm.ptr) {
        %0 = llvm.ptrtoint %arg0 : !llvm.ptr to i64
        %1 = arith.index_cast %0 : i64 to index
        %2 = llvm.ptrtoint %arg1 : !llvm.ptr to i64
        %3 = arith.index_cast %2 : i64 to index
        %4 = arith.index_cast %1 : index to i64
        %5 = llvm.inttoptr %4 : i64 to !llvm.ptr
        %6 = llvm.load %5 : !llvm.ptr -> i64
        %7 = arith.index_cast %6 : i64 to index
        %c24 = arith.constant 24 : index
        %8 = arith.addi %1, %c24 : index
        %9 = arith.index_cast %8 : index to i64
        %10 = llvm.inttoptr %9 : i64 to !llvm.ptr
        %11 = llvm.load %10 : !llvm.ptr -> i64
        %12 = arith.index_cast %11 : i64 to index
        %c2 = arith.constant 2 : index
        %13 = arith.addi %7, %c2 : index
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        scf.for %arg2 = %c0 to %13 step %c1 {
          %c16 = arith.constant 16 : index
          %15 = arith.addi %1, %c16 : index
          %16 = arith.index_cast %15 : index to i64
          %17 = llvm.inttoptr %16 : i64 to !llvm.ptr
          %18 = llvm.load %17 : !llvm.ptr -> i64
          %19 = arith.index_cast %18 : i64 to index
          %20 = arith.addi %19, %c1 : index
          scf.for %arg3 = %c0 to %20 step %c1 {
            %c32 = arith.constant 32 : index
            %21 = arith.muli %arg2, %c32 : index
            %c8 = arith.constant 8 : index
            %22 = arith.muli %21, %c8 : index
            %23 = arith.addi %12, %22 : index
            %24 = arith.muli %arg3, %c8 : index
            %25 = arith.addi %23, %24 : index
            %26 = arith.index_cast %c0 : index to i64
            %27 = arith.index_cast %25 : index to i64
            %28 = llvm.inttoptr %27 : i64 to !llvm.ptr
            llvm.store %26, %28 : i64, !llvm.ptr
          }
        }
        %14 = arith.subi %7, %c1 : index
        scf.for %arg2 = %c0 to %14 step %c1 {
          %c128 = arith.constant 128 : index
          %15 = arith.muli %arg2, %c128 : index
          %16 = arith.addi %3, %15 : index
          %c8 = arith.constant 8 : index
          %17 = arith.addi %16, %c8 : index
          %f = func.constant @work : (!llvm.ptr) -> ()
          %18 = builtin.unrealized_conversion_cast %f : (!llvm.ptr) -> () to !llvm.ptr
          %19 = llvm.ptrtoint %18 : !llvm.ptr to i64
          %20 = arith.index_cast %19 : i64 to index
          %21 = arith.index_cast %20 : index to i64
          %22 = arith.index_cast %17 : index to i64
          %23 = llvm.inttoptr %22 : i64 to !llvm.ptr
          llvm.store %21, %23 : i64, !llvm.ptr
          %c16 = arith.constant 16 : index
          %24 = arith.addi %16, %c16 : index
          %25 = arith.index_cast %24 : index to i64
          %26 = llvm.inttoptr %25 : i64 to !llvm.ptr
          llvm.store %4, %26 : i64, !llvm.ptr
          %27 = arith.index_cast %16 : index to i64
          %28 = llvm.inttoptr %27 : i64 to !llvm.ptr
          %29 = arith.index_cast %c1 : index to i64
          %30 = llvm.atomicrmw xchg %28, %29 seq_cst : !llvm.ptr, i64
          %31 = arith.index_cast %30 : i64 to index
          %c3 = arith.constant 3 : index
          %32 = arith.cmpi eq, %31, %c3 : index
          scf.if %32 {
            %c32 = arith.constant 32 : index
            %33 = arith.addi %16, %c32 : index
            %34 = arith.index_cast %33 : index to i64
            %35 = llvm.inttoptr %34 : i64 to !llvm.ptr
            %36 = llvm.load %35 : !llvm.ptr -> i64
            %37 = arith.index_cast %36 : i64 to index
            %c64 = arith.constant 64 : index
            %38 = arith.addi %16, %c64 : index
            %39 = arith.index_cast %37 : index to i64
            %40 = llvm.inttoptr %39 : i64 to !llvm.ptr
            %41 = arith.index_cast %38 : index to i64
            %42 = llvm.inttoptr %41 : i64 to !llvm.ptr
            func.call @call_address(%40, %42) : (!llvm.ptr, !llvm.ptr) -> ()
          }
        }
        call @work(%arg0) : (!llvm.ptr) -> ()
        scf.for %arg2 = %c0 to %14 step %c1 {
          %c128 = arith.constant 128 : index
          %15 = arith.muli %arg2, %c128 : index
          %16 = arith.addi %3, %15 : index
          %17 = arith.index_cast %16 : index to i64
          %18 = llvm.inttoptr %17 : i64 to !llvm.ptr
          %19 = arith.index_cast %c1 : index to i64
          %20 = arith.index_cast %c0 : index to i64
          %21 = llvm.cmpxchg %18, %19, %20 seq_cst seq_cst : !llvm.ptr, i64
          scf.while : () -> () {
            %22 = llvm.load %18 atomic acquire <alignment = 8> : !llvm.ptr -> i64
            %23 = arith.index_cast %22 : i64 to index
            %24 = arith.cmpi ne, %23, %c2 : index
            %true = arith.constant true
            %25 = arith.xori %24, %true : i1
            scf.if %25 {
              func.call @relax() : () -> ()
            }
            scf.condition(%25)
          } do {
            scf.yield
          }
        }
        return
      }
      func.func private @serve(%arg0: !llvm.ptr) {
        %0 = llvm.ptrtoint %arg0 : !llvm.ptr to i64
        %1 = arith.index_cast %0 : i64 to index
        %c0 = arith.constant 0 : index
        %2 = scf.while (%arg1 = %c0) : (index) -> index {
          %3 = arith.index_cast %1 : index to i64
          %4 = llvm.inttoptr %3 : i64 to !llvm.ptr
          %5 = llvm.load %4 atomic acquire <alignment = 8> : !llvm.ptr -> i64
          %6 = arith.index_cast %5 : i64 to index
          %c1 = arith.constant 1 : index
          %7 = arith.cmpi eq, %6, %c1 : index
          %8 = scf.if %7 -> (index) {
            %10 = arith.index_cast %c1 : index to i64
            %c2 = arith.constant 2 : index
            %11 = arith.index_cast %c2 : index to i64
            %12 = llvm.cmpxchg %4, %10, %11 seq_cst seq_cst : !llvm.ptr, i64
            %13 = llvm.extractvalue %12[1] : !llvm.struct<(i64, i1)> 
            scf.if %13 {
              %c8 = arith.constant 8 : index
              %14 = arith.addi %1, %c8 : index
              %15 = arith.index_cast %14 : index to i64
              %16 = llvm.inttoptr %15 : i64 to !llvm.ptr
              %17 = llvm.load %16 : !llvm.ptr -> i64
              %18 = arith.index_cast %17 : i64 to index
              %c16 = arith.constant 16 : index
              %19 = arith.addi %1, %c16 : index
              %20 = arith.index_cast %19 : index to i64
              %21 = llvm.inttoptr %20 : i64 to !llvm.ptr
              %22 = llvm.load %21 : !llvm.ptr -> i64
              %23 = arith.index_cast %22 : i64 to index
              %24 = arith.index_cast %18 : index to i64
              %25 = llvm.inttoptr %24 : i64 to !llvm.ptr
              %26 = arith.index_cast %23 : index to i64
              %27 = llvm.inttoptr %26 : i64 to !llvm.ptr
              func.call @call_address(%25, %27) : (!llvm.ptr, !llvm.ptr) -> ()
              %28 = arith.index_cast %c0 : index to i64
              %29 = llvm.cmpxchg %4, %11, %28 seq_cst seq_cst : !llvm.ptr, i64
            }
            scf.yield %c0 : index
          } else {
            func.call @relax() : () -> ()
            %c10000 = arith.constant 10000 : index
            %10 = arith.cmpi sge, %arg1, %c10000 : index
            scf.if %10 {
              %13 = llvm.load %4 atomic acquire <alignment = 8> : !llvm.ptr -> i64
              %14 = arith.index_cast %13 : i64 to index
              %c3 = arith.constant 3 : index
              %15 = arith.cmpi eq, %14, %c3 : index
              %16 = arith.index_cast %c0 : index to i64
              %17 = arith.index_cast %c3 : index to i64
              %18 = llvm.cmpxchg %4, %16, %17 seq_cst seq_cst : !llvm.ptr, i64
              %19 = llvm.extractvalue %18[1] : !llvm.struct<(i64, i1)> 
              %20 = arith.ori %15, %19 : i1
              scf.if %20 {
                %c24 = arith.constant 24 : index
                %21 = arith.addi %1, %c24 : index
                %22 = arith.index_cast %21 : index to i64
                %23 = llvm.inttoptr %22 : i64 to !llvm.ptr
                %24 = llvm.load %23 : !llvm.ptr -> i64
                %25 = arith.index_cast %24 : i64 to index
                %c64 = arith.constant 64 : index
                %26 = arith.addi %1, %c64 : index
                %27 = arith.index_cast %25 : index to i64
                %28 = llvm.inttoptr %27 : i64 to !llvm.ptr
                %29 = arith.index_cast %26 : index to i64
                %30 = llvm.inttoptr %29 : i64 to !llvm.ptr
                func.call @call_address(%28, %30) : (!llvm.ptr, !llvm.ptr) -> ()
              }
            }
            %11 = arith.addi %arg1, %c1 : index
            %12 = arith.select %10, %c0, %11 : index
            scf.yield %12 : index
          }
          %c4 = arith.constant 4 : index
          %9 = arith.cmpi ne, %6, %c4 : index
          scf.condition(%9) %8 : index
        } do {
        ^bb0(%arg1: index):
          scf.yield %arg1 : index
        }
        return
      }
      func.func @main() attributes {translation_info = #translation} {
        %c0 = arith.constant 0 : index
        %0 = hal.interface.binding.subspan layout(#pipeline_layout) binding(0) alignment(1) offset(%c0) flags(ReadOnly) : memref<1xi8>
        %intptr = memref.extract_aligned_pointer_as_index %0 : memref<1xi8> -> index
        %1 = hal.interface.binding.subspan layout(#pipeline_layout) binding(1) alignment(1) offset(%c0) flags(ReadOnly) : memref<1xi8>
        %intptr_0 = memref.extract_aligned_pointer_as_index %1 : memref<1xi8> -> index
        %2 = hal.interface.binding.subspan layout(#pipeline_layout) binding(2) alignment(1) offset(%c0) : memref<1xi8>
        %intptr_1 = memref.extract_aligned_pointer_as_index %2 : memref<1xi8> -> index
        %3 = hal.interface.binding.subspan layout(#pipeline_layout) binding(3) alignment(1) offset(%c0) : memref<1xi8>
        %intptr_2 = memref.extract_aligned_pointer_as_index %3 : memref<1xi8> -> index
        %4 = hal.interface.binding.subspan layout(#pipeline_layout) binding(4) alignment(1) offset(%c0) : memref<1xi8>
        %intptr_3 = memref.extract_aligned_pointer_as_index %4 : memref<1xi8> -> index
        %alloca = memref.alloca() alignment = 64 : memref<9xi64>
        %intptr_4 = memref.extract_aligned_pointer_as_index %alloca : memref<9xi64> -> index
        %c1 = arith.constant 1 : index
        %5 = arith.index_cast %c1 : index to i64
        %6 = arith.index_cast %intptr_4 : index to i64
        %7 = llvm.inttoptr %6 : i64 to !llvm.ptr
        llvm.store %5, %7 : i64, !llvm.ptr
        %c8 = arith.constant 8 : index
        %8 = arith.addi %intptr_4, %c8 : index
        %9 = arith.index_cast %c0 : index to i64
        %10 = arith.index_cast %8 : index to i64
        %11 = llvm.inttoptr %10 : i64 to !llvm.ptr
        llvm.store %9, %11 : i64, !llvm.ptr
        %c16 = arith.constant 16 : index
        %12 = arith.addi %intptr_4, %c16 : index
        %13 = arith.index_cast %12 : index to i64
        %14 = llvm.inttoptr %13 : i64 to !llvm.ptr
        llvm.store %5, %14 : i64, !llvm.ptr
        %c24 = arith.constant 24 : index
        %15 = arith.addi %intptr_4, %c24 : index
        %16 = arith.index_cast %intptr_1 : index to i64
        %17 = arith.index_cast %15 : index to i64
        %18 = llvm.inttoptr %17 : i64 to !llvm.ptr
        llvm.store %16, %18 : i64, !llvm.ptr
        %c32 = arith.constant 32 : index
        %19 = arith.addi %intptr_4, %c32 : index
        %20 = arith.index_cast %intptr_3 : index to i64
        %21 = arith.index_cast %19 : index to i64
        %22 = llvm.inttoptr %21 : i64 to !llvm.ptr
        llvm.store %20, %22 : i64, !llvm.ptr
        %c40 = arith.constant 40 : index
        %23 = arith.addi %intptr_4, %c40 : index
        %24 = arith.index_cast %23 : index to i64
        %25 = llvm.inttoptr %24 : i64 to !llvm.ptr
        llvm.store %9, %25 : i64, !llvm.ptr
        %c48 = arith.constant 48 : index
        %26 = arith.addi %intptr_4, %c48 : index
        %27 = arith.index_cast %intptr : index to i64
        %28 = arith.index_cast %26 : index to i64
        %29 = llvm.inttoptr %28 : i64 to !llvm.ptr
        llvm.store %27, %29 : i64, !llvm.ptr
        %30 = arith.addi %26, %c8 : index
        %31 = arith.index_cast %intptr_0 : index to i64
        %32 = arith.index_cast %30 : index to i64
        %33 = llvm.inttoptr %32 : i64 to !llvm.ptr
        llvm.store %31, %33 : i64, !llvm.ptr
        %34 = arith.addi %26, %c16 : index
        %35 = arith.index_cast %intptr_2 : index to i64
        %36 = arith.index_cast %34 : index to i64
        %37 = llvm.inttoptr %36 : i64 to !llvm.ptr
        llvm.store %35, %37 : i64, !llvm.ptr
        call @work(%7) : (!llvm.ptr) -> ()
        return
      }
      func.func @entry_points() attributes {translation_info = #translation} {
        %c0 = arith.constant 0 : index
        %0 = hal.interface.binding.subspan layout(#pipeline_layout1) binding(0) alignment(8) offset(%c0) : memref<3xi64>
        %f = constant @work : (!llvm.ptr) -> ()
        %1 = builtin.unrealized_conversion_cast %f : (!llvm.ptr) -> () to !llvm.ptr
        %2 = llvm.ptrtoint %1 : !llvm.ptr to i64
        %3 = arith.index_cast %2 : i64 to index
        %4 = arith.index_cast %3 : index to i64
        memref.store %4, %0[%c0] : memref<3xi64>
        %f_0 = constant @launch : (!llvm.ptr, !llvm.ptr) -> ()
        %5 = builtin.unrealized_conversion_cast %f_0 : (!llvm.ptr, !llvm.ptr) -> () to !llvm.ptr
        %6 = llvm.ptrtoint %5 : !llvm.ptr to i64
        %7 = arith.index_cast %6 : i64 to index
        %8 = arith.index_cast %7 : index to i64
        %c1 = arith.constant 1 : index
        memref.store %8, %0[%c1] : memref<3xi64>
        %f_1 = constant @serve : (!llvm.ptr) -> ()
        %9 = builtin.unrealized_conversion_cast %f_1 : (!llvm.ptr) -> () to !llvm.ptr
        %10 = llvm.ptrtoint %9 : !llvm.ptr to i64
        %11 = arith.index_cast %10 : i64 to index
        %12 = arith.index_cast %11 : index to i64
        %c2 = arith.constant 2 : index
        memref.store %12, %0[%c2] : memref<3xi64>
        return
      }
    }
  }
  util.func public @main(%arg0: !hal.buffer_view, %arg1: !hal.buffer_view) -> !hal.buffer_view attributes {iree.reflection = {convgen = "{\22problem\22: {\22kind\22: \22gemm\22, \22m\22: 4, \22n\22: 8, \22k\22: 16, \22batch\22: null, \22a_layout\22: \22row\22, \22b_layout\22: \22row\22, \22c_layout\22: \22row\22, \22dtype\22: \22f32\22, \22accumulator\22: \22f32\22, \22out_dtype\22: \22f32\22, \22epilogue\22: {\22alpha\22: 1.0, \22beta\22: 0.0, \22scale\22: false, \22bias\22: false, \22activation\22: null, \22output_zero_point\22: 0}, \22input_zero_point\22: 0, \22precision\22: \22full\22, \22strict\22: false}, \22blueprint\22: {\22version\22: 1, \22method\22: \22implicit_gemm\22, \22tile_kind\22: \22register\22, \22tile\22: [4, 8, 1], \22partition\22: [1, 1, 16], \22split_k\22: 1}, \22target\22: {\22name\22: \22cpu:x86-64-v3\22, \22shared_memory\22: null, \22max_threads\22: null, \22subgroup_size\22: null, \22features\22: [\22avx\22, \22avx2\22, \22bmi\22, \22bmi2\22, \22cx16\22, \22f16c\22, \22fma\22, \22lzcnt\22, \22movbe\22, \22popcnt\22, \22sse2\22, \22sse3\22, \22sse4.1\22, \22sse4.2\22, \22ssse3\22], \22caches\22: [32768, 524288]}, \22launch\22: {\22rounds\22: 1, \22packed_operand\22: null, \22scratch_bytes\22: 256, \22workspaces\22: {}, \22useful_threads\22: 1, \22threads_per_extent\22: null}}"}} {
    %0 = hal.tensor.import %arg0 "a" : !hal.buffer_view -> tensor<4x16xf32>
    %1 = hal.tensor.import %arg1 "b" : !hal.buffer_view -> tensor<16x8xf32>
    %c0_i8 = arith.constant 0 : i8
    %2 = flow.tensor.splat %c0_i8 : tensor<768xi8>
    %3:3 = flow.dispatch @kernel::@main(%0, %1, %2) : (tensor<4x16xf32>, tensor<16x8xf32>, tensor<768xi8>) -> (%2, tensor<4x8xf32>, tensor<256xi8>)
    %4 = hal.tensor.export %3#1 : tensor<4x8xf32> -> !hal.buffer_view
    util.return %4 : !hal.buffer_view
  }
  util.func public @convgen_entry_points_v1() -> !hal.buffer_view {
    %0 = flow.dispatch @kernel::@entry_points() : () -> tensor<3xi64>
    %1 = hal.tensor.export %0 : tensor<3xi64> -> !hal.buffer_view
    util.return %1 : !hal.buffer_view
  }
}
