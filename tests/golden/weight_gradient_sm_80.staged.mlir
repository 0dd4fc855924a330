module {
  hal.executable.source public @implicit_gemm_0 {
    hal.executable.export public @implicit_gemm_0 ordinal(0) layout(#hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>]>) count(%arg0: !hal.device) -> (index, index, index) {
      %c72 = arith.constant 72 : index
      %c1 = arith.constant 1 : index
      %c1_0 = arith.constant 1 : index
      hal.return %c72, %c1, %c1_0 : index, index, index
    }
    builtin.module attributes {convgen.libraries = ["dialects/nvvm"]} {
      func.func @implicit_gemm_0() attributes {translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline workgroup_size = [128, 1, 1]>} {
        %c1_i32 = arith.constant 1 : i32
        %c4_i32 = arith.constant 4 : i32
        %c96_i32 = arith.constant 96 : i32
        %c32_i32 = arith.constant 32 : i32
        %c16_i32 = arith.constant 16 : i32
        %c8_i32 = arith.constant 8 : i32
        %cst = arith.constant 0.000000e+00 : f32
        %c1024_i32 = arith.constant 1024 : i32
        %c256_i32 = arith.constant 256 : i32
        %c2_i32 = arith.constant 2 : i32
        %c9_i32 = arith.constant 9 : i32
        %c0_i32 = arith.constant 0 : i32
        %c0 = arith.constant 0 : index
        %grad_output = hal.interface.binding.subspan layout(<bindings = [#hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>]>) binding(0) alignment(16) offset(%c0) flags(ReadOnly) : memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>>
        %input = hal.interface.binding.subspan layout(<bindings = [#hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>]>) binding(1) alignment(16) offset(%c0) flags(ReadOnly) : memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>>
        %partials = hal.interface.binding.subspan layout(<bindings = [#hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>]>) binding(2) alignment(16) offset(%c0) : memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
        %shared = memref.alloc() : memref<24576xi8, #gpu.address_space<workgroup>>
        %thread_id_x = gpu.thread_id x
        %thread = arith.index_castui %thread_id_x : index to i32
        scf.forall (%arg0, %arg1, %arg2) in (72, 1, 1) {
          %0 = arith.index_castui %arg0 : index to i32
          %lap_slot = memref.alloca() {role = "iterator"} : memref<2xi32>
          func.call @start_at(%lap_slot, %c0_i32) : (memref<2xi32>, i32) -> ()
          %lap_slot_0 = memref.alloca() {role = "iterator"} : memref<2xi32>
          func.call @start_at(%lap_slot_0, %c0_i32) : (memref<2xi32>, i32) -> ()
          %lap_slot_1 = memref.alloca() {role = "iterator"} : memref<2xi32>
          func.call @start_at(%lap_slot_1, %c0_i32) : (memref<2xi32>, i32) -> ()
          %1 = arith.divui %0, %c9_i32 : i32
          %n = arith.remui %0, %c9_i32 : i32
          %split = arith.divui %1, %c2_i32 : i32
          %m = arith.remui %1, %c2_i32 : i32
          %2 = arith.muli %split, %c256_i32 : i32
          %3 = arith.addi %2, %c256_i32 : i32
          %sums = memref.alloca() {role = "sums"} : memref<1x4x16x8xf32>
          linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%sums : memref<1x4x16x8xf32>) attrs =  {role = "move"} {
          ^bb0(%out: f32):
            linalg.yield %cst : f32
          }
          %4 = arith.muli %thread, %c8_i32 : i32
          %5 = arith.divui %4, %c16_i32 : i32
          %6 = arith.remui %4, %c16_i32 : i32
          %7 = arith.divui %5, %c16_i32 : i32
          %8 = arith.remui %5, %c16_i32 : i32
          %9 = arith.muli %7, %c16_i32 : i32
          %10 = arith.addi %8, %9 : i32
          %out_channel = arith.muli %m, %c16_i32 : i32
          %11 = arith.addi %out_channel, %6 : i32
          %image.y.x = memref.alloca() {role = "iterator"} : memref<1xi32>
          func.call @start_at_1(%image.y.x, %2) : (memref<1xi32>, i32) -> ()
          %12 = arith.divui %4, %c32_i32 : i32
          %13 = arith.remui %4, %c32_i32 : i32
          %14 = arith.divui %12, %c16_i32 : i32
          %15 = arith.remui %12, %c16_i32 : i32
          %16 = arith.muli %14, %c16_i32 : i32
          %17 = arith.addi %15, %16 : i32
          %18 = arith.addi %17, %c32_i32 : i32
          %19 = arith.muli %n, %c32_i32 : i32
          %tap_y = arith.divui %19, %c96_i32 : i32
          %tap_x.in_channel = arith.remui %19, %c96_i32 : i32
          %20 = arith.addi %tap_x.in_channel, %13 : i32
          %21 = arith.addi %2, %17 : i32
          %image_y_x = memref.alloca() {role = "iterator"} : memref<3xi32>
          func.call @start_at_2(%image_y_x, %21) : (memref<3xi32>, i32) -> ()
          %22 = arith.addi %2, %18 : i32
          %image_y_x_2 = memref.alloca() {role = "iterator"} : memref<3xi32>
          func.call @start_at_2(%image_y_x_2, %22) : (memref<3xi32>, i32) -> ()
          scf.for %arg3 = %c0_i32 to %c4_i32 step %c1_i32  : i32 {
            %23 = arith.cmpi slt, %arg3, %c4_i32 : i32
            %slot:2 = func.call @advance(%lap_slot, %23) : (memref<2xi32>, i1) -> (i32, i32)
            func.call @fill_lhs(%arg3, %slot#1, %23, %shared, %grad_output, %image.y.x, %10, %m, %n, %2, %thread, %11) : (i32, i32, i1, memref<24576xi8, #gpu.address_space<workgroup>>, memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>>, memref<1xi32>, i32, i32, i32, i32, i32, i32) -> ()
            func.call @fill_rhs(%arg3, %slot#1, %23, %shared, %input, %image_y_x, %image_y_x_2, %m, %n, %2, %thread, %tap_y, %20, %tap_y, %20) : (i32, i32, i1, memref<24576xi8, #gpu.address_space<workgroup>>, memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>>, memref<3xi32>, memref<3xi32>, i32, i32, i32, i32, i32, i32, i32, i32) -> ()
            func.call @commit_copies() : () -> ()
          }
          scf.for %arg3 = %c0_i32 to %c4_i32 step %c1_i32  : i32 {
            nvvm.cp.async.wait.group 3
            gpu.barrier
            %slot:2 = func.call @advance_3(%lap_slot_0) : (memref<2xi32>) -> (i32, i32)
            func.call @multiply(%slot#1, %shared, %sums) : (i32, memref<24576xi8, #gpu.address_space<workgroup>>, memref<1x4x16x8xf32>) -> ()
            %23 = arith.addi %arg3, %c4_i32 : i32
            %24 = arith.cmpi slt, %23, %c4_i32 : i32
            %slot_3:2 = func.call @advance(%lap_slot, %24) : (memref<2xi32>, i1) -> (i32, i32)
            func.call @fill_lhs(%23, %slot_3#1, %24, %shared, %grad_output, %image.y.x, %10, %m, %n, %2, %thread, %11) : (i32, i32, i1, memref<24576xi8, #gpu.address_space<workgroup>>, memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>>, memref<1xi32>, i32, i32, i32, i32, i32, i32) -> ()
            func.call @fill_rhs(%23, %slot_3#1, %24, %shared, %input, %image_y_x, %image_y_x_2, %m, %n, %2, %thread, %tap_y, %20, %tap_y, %20) : (i32, i32, i1, memref<24576xi8, #gpu.address_space<workgroup>>, memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>>, memref<3xi32>, memref<3xi32>, i32, i32, i32, i32, i32, i32, i32, i32) -> ()
            func.call @commit_copies() : () -> ()
          }
          func.call @store_block(%m, %n, %sums, %thread, %shared, %split, %partials) : (i32, i32, memref<1x4x16x8xf32>, i32, memref<24576xi8, #gpu.address_space<workgroup>>, i32, memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>) -> ()
        } {mapping = [#gpu.block<x>, #gpu.block<y>, #gpu.block<z>]}
        return
      }
      func.func private @start_at(%lap_slot: memref<2xi32>, %arg1: i32) {
        %c1 = arith.constant 1 : index
        %c0 = arith.constant 0 : index
        %c5_i32 = arith.constant 5 : i32
        %lap = arith.divui %arg1, %c5_i32 : i32
        %slot = arith.remui %arg1, %c5_i32 : i32
        memref.store %lap, %lap_slot[%c0] : memref<2xi32>
        memref.store %slot, %lap_slot[%c1] : memref<2xi32>
        return
      }
      func.func private @start_at_1(%image.y.x: memref<1xi32>, %image.y.x_0: i32) {
        %c0 = arith.constant 0 : index
        memref.store %image.y.x_0, %image.y.x[%c0] : memref<1xi32>
        return
      }
      func.func private @start_at_2(%image_y_x: memref<3xi32>, %arg1: i32) {
        %c2 = arith.constant 2 : index
        %c1 = arith.constant 1 : index
        %c0 = arith.constant 0 : index
        %c16_i32 = arith.constant 16 : i32
        %0 = arith.divui %arg1, %c16_i32 : i32
        %x = arith.remui %arg1, %c16_i32 : i32
        %image = arith.divui %0, %c16_i32 : i32
        %y = arith.remui %0, %c16_i32 : i32
        memref.store %image, %image_y_x[%c0] : memref<3xi32>
        memref.store %y, %image_y_x[%c1] : memref<3xi32>
        memref.store %x, %image_y_x[%c2] : memref<3xi32>
        return
      }
      func.func private @advance(%lap_slot: memref<2xi32>, %arg1: i1) -> (i32, i32) {
        %c5_i32 = arith.constant 5 : i32
        %c1_i32 = arith.constant 1 : i32
        %c1 = arith.constant 1 : index
        %c0 = arith.constant 0 : index
        %0 = memref.load %lap_slot[%c0] : memref<2xi32>
        %1 = memref.load %lap_slot[%c1] : memref<2xi32>
        %2 = arith.addi %1, %c1_i32 : i32
        %3 = arith.cmpi sge, %2, %c5_i32 : i32
        %4 = arith.subi %2, %c5_i32 : i32
        %5 = arith.select %3, %4, %2 : i32
        %6 = arith.extui %3 : i1 to i32
        %7 = arith.select %arg1, %5, %1 : i32
        memref.store %7, %lap_slot[%c1] : memref<2xi32>
        %8 = arith.addi %0, %6 : i32
        %9 = arith.select %arg1, %8, %0 : i32
        memref.store %9, %lap_slot[%c0] : memref<2xi32>
        return %0, %1 : i32, i32
      }
      func.func private @fill_lhs(%arg0: i32, %slot: i32, %arg2: i1, %shared: memref<24576xi8, #gpu.address_space<workgroup>>, %grad_output: memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>>, %image.y.x: memref<1xi32>, %arg6: i32, %m: i32, %n: i32, %arg9: i32, %thread: i32, %arg11: i32) {
        %c3_i32 = arith.constant 3 : i32
        %c64_i32 = arith.constant 64 : i32
        %c32_i32 = arith.constant 32 : i32
        %c16_i32 = arith.constant 16 : i32
        %c2048_i32 = arith.constant 2048 : i32
        %0 = arith.muli %slot, %c2048_i32 : i32
        %intptr = memref.extract_aligned_pointer_as_index %shared : memref<24576xi8, #gpu.address_space<workgroup>> -> index
        %1 = arith.index_cast %intptr : index to i32
        %2 = arith.addi %1, %0 : i32
        %intptr_0 = memref.extract_aligned_pointer_as_index %grad_output : memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>> -> index
        %3 = arith.index_cast %intptr_0 : index to i64
        %image.y.x_1 = call @advance_1(%image.y.x) : (memref<1xi32>) -> i32
        %4 = arith.addi %image.y.x_1, %arg6 : i32
        %5 = arith.muli %arg0, %c64_i32 : i32
        %6 = arith.muli %thread, %c16_i32 : i32
        %7 = arith.shrui %6, %c3_i32 : i32
        %8 = arith.andi %7, %c16_i32 : i32
        %9 = arith.xori %6, %8 : i32
        %10 = arith.addi %2, %9 : i32
        call @copy_lhs(%10, %arg11, %4, %arg2, %3) : (i32, i32, i32, i1, i64) -> ()
        return
      }
      func.func private @advance_1(%image.y.x: memref<1xi32>) -> i32 {
        %c64_i32 = arith.constant 64 : i32
        %c0 = arith.constant 0 : index
        %0 = memref.load %image.y.x[%c0] : memref<1xi32>
        %1 = arith.addi %0, %c64_i32 : i32
        memref.store %1, %image.y.x[%c0] : memref<1xi32>
        return %0 : i32
      }
      func.func private @copy_lhs(%arg0: i32, %arg1: i32, %arg2: i32, %arg3: i1, %arg4: i64) {
        %c16_i32 = arith.constant 16 : i32
        %c2_i64 = arith.constant 2 : i64
        %c32_i32 = arith.constant 32 : i32
        %0 = arith.muli %arg2, %c32_i32 : i32
        %1 = arith.addi %arg1, %0 : i32
        %2 = arith.extsi %1 : i32 to i64
        %3 = arith.muli %2, %c2_i64 : i64
        %4 = arith.addi %arg4, %3 : i64
        call @copy_if(%arg0, %4, %c16_i32, %arg3) : (i32, i64, i32, i1) -> ()
        return
      }
      func.func private @fill_rhs(%arg0: i32, %slot: i32, %arg2: i1, %shared: memref<24576xi8, #gpu.address_space<workgroup>>, %input: memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>>, %image_y_x: memref<3xi32>, %image_y_x_0: memref<3xi32>, %m: i32, %n: i32, %arg9: i32, %thread: i32, %tap_y: i32, %arg12: i32, %tap_y_1: i32, %arg14: i32) {
        %c2048_i32 = arith.constant 2048 : i32
        %c48_i32 = arith.constant 48 : i32
        %c3_i32 = arith.constant 3 : i32
        %c64_i32 = arith.constant 64 : i32
        %c32_i32 = arith.constant 32 : i32
        %c16_i32 = arith.constant 16 : i32
        %c8192_i32 = arith.constant 8192 : i32
        %c4096_i32 = arith.constant 4096 : i32
        %0 = arith.muli %slot, %c4096_i32 : i32
        %1 = arith.addi %0, %c8192_i32 : i32
        %intptr = memref.extract_aligned_pointer_as_index %shared : memref<24576xi8, #gpu.address_space<workgroup>> -> index
        %2 = arith.index_cast %intptr : index to i32
        %3 = arith.addi %2, %1 : i32
        %intptr_2 = memref.extract_aligned_pointer_as_index %input : memref<4096xvector<4xi32>, #hal.descriptor_type<storage_buffer>> -> index
        %4 = arith.index_cast %intptr_2 : index to i64
        %x:3 = call @advance_2(%image_y_x) : (memref<3xi32>) -> (i32, i32, i32)
        %x_3:3 = call @advance_2(%image_y_x_0) : (memref<3xi32>) -> (i32, i32, i32)
        %5 = arith.muli %arg0, %c64_i32 : i32
        %6 = arith.muli %thread, %c16_i32 : i32
        %7 = arith.shrui %6, %c3_i32 : i32
        %8 = arith.andi %7, %c48_i32 : i32
        %9 = arith.xori %6, %8 : i32
        %10 = arith.addi %3, %9 : i32
        call @copy_rhs(%10, %tap_y, %arg12, %x#0, %x#1, %x#2, %arg2, %4) : (i32, i32, i32, i32, i32, i32, i1, i64) -> ()
        %11 = arith.addi %10, %c2048_i32 : i32
        call @copy_rhs(%11, %tap_y_1, %arg14, %x_3#0, %x_3#1, %x_3#2, %arg2, %4) : (i32, i32, i32, i32, i32, i32, i1, i64) -> ()
        return
      }
      func.func private @advance_2(%image_y_x: memref<3xi32>) -> (i32, i32, i32) {
        %c16_i32 = arith.constant 16 : i32
        %c4_i32 = arith.constant 4 : i32
        %c2 = arith.constant 2 : index
        %c1 = arith.constant 1 : index
        %c0 = arith.constant 0 : index
        %0 = memref.load %image_y_x[%c0] : memref<3xi32>
        %1 = memref.load %image_y_x[%c1] : memref<3xi32>
        %2 = memref.load %image_y_x[%c2] : memref<3xi32>
        memref.store %2, %image_y_x[%c2] : memref<3xi32>
        %3 = arith.addi %1, %c4_i32 : i32
        %4 = arith.cmpi sge, %3, %c16_i32 : i32
        %5 = arith.subi %3, %c16_i32 : i32
        %6 = arith.select %4, %5, %3 : i32
        %7 = arith.extui %4 : i1 to i32
        memref.store %6, %image_y_x[%c1] : memref<3xi32>
        %8 = arith.addi %0, %7 : i32
        memref.store %8, %image_y_x[%c0] : memref<3xi32>
        return %0, %1, %2 : i32, i32, i32
      }
      func.func private @copy_rhs(%arg0: i32, %tap_y: i32, %arg2: i32, %image: i32, %y: i32, %x: i32, %arg6: i1, %arg7: i64) {
        %c0_i32 = arith.constant 0 : i32
        %c2_i64 = arith.constant 2 : i64
        %c-32_i32 = arith.constant -32 : i32
        %c16_i32 = arith.constant 16 : i32
        %c-1_i32 = arith.constant -1 : i32
        %c-544_i32 = arith.constant -544 : i32
        %c8192_i32 = arith.constant 8192 : i32
        %c512_i32 = arith.constant 512 : i32
        %c32_i32 = arith.constant 32 : i32
        %0 = arith.muli %x, %c32_i32 : i32
        %1 = arith.muli %y, %c512_i32 : i32
        %2 = arith.addi %0, %1 : i32
        %3 = arith.muli %tap_y, %c512_i32 : i32
        %4 = arith.addi %2, %3 : i32
        %5 = arith.muli %image, %c8192_i32 : i32
        %6 = arith.addi %4, %5 : i32
        %7 = arith.addi %6, %arg2 : i32
        %8 = arith.addi %y, %tap_y : i32
        %9 = arith.addi %0, %arg2 : i32
        %10 = arith.addi %7, %c-544_i32 : i32
        %11 = arith.addi %8, %c-1_i32 : i32
        %12 = arith.cmpi ult, %11, %c16_i32 : i32
        %13 = arith.addi %9, %c-32_i32 : i32
        %14 = arith.cmpi ult, %13, %c512_i32 : i32
        %15 = arith.andi %12, %14 : i1
        %16 = arith.extsi %10 : i32 to i64
        %17 = arith.muli %16, %c2_i64 : i64
        %18 = arith.addi %arg7, %17 : i64
        %19 = arith.select %15, %c16_i32, %c0_i32 : i32
        call @copy_if(%arg0, %18, %19, %arg6) : (i32, i64, i32, i1) -> ()
        return
      }
      func.func private @advance_3(%lap_slot: memref<2xi32>) -> (i32, i32) {
        %c5_i32 = arith.constant 5 : i32
        %c1_i32 = arith.constant 1 : i32
        %c1 = arith.constant 1 : index
        %c0 = arith.constant 0 : index
        %0 = memref.load %lap_slot[%c0] : memref<2xi32>
        %1 = memref.load %lap_slot[%c1] : memref<2xi32>
        %2 = arith.addi %1, %c1_i32 : i32
        %3 = arith.cmpi sge, %2, %c5_i32 : i32
        %4 = arith.subi %2, %c5_i32 : i32
        %5 = arith.select %3, %4, %2 : i32
        %6 = arith.extui %3 : i1 to i32
        memref.store %5, %lap_slot[%c1] : memref<2xi32>
        %7 = arith.addi %0, %6 : i32
        memref.store %7, %lap_slot[%c0] : memref<2xi32>
        return %0, %1 : i32, i32
      }
      func.func private @multiply(%slot: i32, %shared: memref<24576xi8, #gpu.address_space<workgroup>>, %sums: memref<1x4x16x8xf32>) {
        %c8192_i32 = arith.constant 8192 : i32
        %c4096_i32 = arith.constant 4096 : i32
        %c2048_i32 = arith.constant 2048 : i32
        %0 = arith.muli %slot, %c2048_i32 : i32
        %1 = arith.index_castui %0 : i32 to index
        %view = memref.view %shared[%1][] {panel = 16 : i64, stage = "lhs"} : memref<24576xi8, #gpu.address_space<workgroup>> to memref<64x1x16xf16, #gpu.address_space<workgroup>>
        %lhs = memref.alloca() : memref<64x1x16xf16>
        call @unswizzle_b32(%lhs, %view) {convgen.unswizzles} : (memref<64x1x16xf16>, memref<64x1x16xf16, #gpu.address_space<workgroup>>) -> ()
        %2 = arith.muli %slot, %c4096_i32 : i32
        %3 = arith.addi %2, %c8192_i32 : i32
        %4 = arith.index_castui %3 : i32 to index
        %view_0 = memref.view %shared[%4][] {panel = 32 : i64, stage = "rhs"} : memref<24576xi8, #gpu.address_space<workgroup>> to memref<64x4x8xf16, #gpu.address_space<workgroup>>
        %rhs = memref.alloca() : memref<64x4x8xf16>
        call @unswizzle_b64(%rhs, %view_0) {convgen.unswizzles} : (memref<64x4x8xf16>, memref<64x4x8xf16, #gpu.address_space<workgroup>>) -> ()
        linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d2, d0, d3)>, affine_map<(d0, d1, d2, d3, d4) -> (d2, d1, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d3, d4)>], iterator_types = ["parallel", "parallel", "reduction", "parallel", "parallel"]} ins(%lhs, %rhs : memref<64x1x16xf16>, memref<64x4x8xf16>) outs(%sums : memref<1x4x16x8xf32>) attrs =  {role = "multiply"} {
        ^bb0(%in: f16, %in_1: f16, %out: f32):
          %5 = arith.extf %in : f16 to f32
          %6 = arith.extf %in_1 : f16 to f32
          %7 = math.fma %5, %6, %out : f32
          linalg.yield %7 : f32
        }
        return
      }
      func.func private @unswizzle_b32(%arg0: memref<64x1x16xf16>, %arg1: memref<64x1x16xf16, #gpu.address_space<workgroup>>) {
        %c8 = arith.constant 8 : index
        %c3 = arith.constant 3 : index
        %c1 = arith.constant 1 : index
        %c1024 = arith.constant 1024 : index
        %c0 = arith.constant 0 : index
        %reinterpret_cast = memref.reinterpret_cast %arg0 to offset: [%c0], sizes: [1024], strides: [1] : memref<64x1x16xf16> to memref<1024xf16, strided<[1], offset: ?>>
        %reinterpret_cast_0 = memref.reinterpret_cast %arg1 to offset: [%c0], sizes: [1024], strides: [1] : memref<64x1x16xf16, #gpu.address_space<workgroup>> to memref<1024xf16, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
        scf.for %arg2 = %c0 to %c1024 step %c1 {
          %0 = arith.shrui %arg2, %c3 : index
          %1 = arith.andi %0, %c8 : index
          %2 = arith.xori %arg2, %1 : index
          %3 = memref.load %reinterpret_cast_0[%2] : memref<1024xf16, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
          memref.store %3, %reinterpret_cast[%arg2] : memref<1024xf16, strided<[1], offset: ?>>
        }
        return
      }
      func.func private @unswizzle_b64(%arg0: memref<64x4x8xf16>, %arg1: memref<64x4x8xf16, #gpu.address_space<workgroup>>) {
        %c24 = arith.constant 24 : index
        %c3 = arith.constant 3 : index
        %c1 = arith.constant 1 : index
        %c2048 = arith.constant 2048 : index
        %c0 = arith.constant 0 : index
        %reinterpret_cast = memref.reinterpret_cast %arg0 to offset: [%c0], sizes: [2048], strides: [1] : memref<64x4x8xf16> to memref<2048xf16, strided<[1], offset: ?>>
        %reinterpret_cast_0 = memref.reinterpret_cast %arg1 to offset: [%c0], sizes: [2048], strides: [1] : memref<64x4x8xf16, #gpu.address_space<workgroup>> to memref<2048xf16, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
        scf.for %arg2 = %c0 to %c2048 step %c1 {
          %0 = arith.shrui %arg2, %c3 : index
          %1 = arith.andi %0, %c24 : index
          %2 = arith.xori %arg2, %1 : index
          %3 = memref.load %reinterpret_cast_0[%2] : memref<2048xf16, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
          memref.store %3, %reinterpret_cast[%arg2] : memref<2048xf16, strided<[1], offset: ?>>
        }
        return
      }
      func.func private @store_block(%m: i32, %n: i32, %sums: memref<1x4x16x8xf32>, %thread: i32, %shared: memref<24576xi8, #gpu.address_space<workgroup>>, %split: i32, %partials: memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>) {
        %c0_i32 = arith.constant 0 : i32
        %c4_i32 = arith.constant 4 : i32
        %c512_i32 = arith.constant 512 : i32
        %c8_i32 = arith.constant 8 : i32
        %c32_i32 = arith.constant 32 : i32
        %c16_i32 = arith.constant 16 : i32
        %out_channel = arith.muli %m, %c16_i32 : i32
        %tap_y.tap_x.in_channel = arith.muli %n, %c32_i32 : i32
        gpu.barrier
        %own_sums = memref.alloca() {role = "own"} : memref<1x4x1x8x4x1x1x2x2xf32>
        linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4, d5, d6, d7, d8) -> (d0, d1, d5 * 16 + d2 * 16 + d7 * 8 + d3, d6 * 8 + d4 * 2 + d8)>, affine_map<(d0, d1, d2, d3, d4, d5, d6, d7, d8) -> (d0, d1, d2, d3, d4, d5, d6, d7, d8)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%sums : memref<1x4x16x8xf32>) outs(%own_sums : memref<1x4x1x8x4x1x1x2x2xf32>) attrs =  {role = "share_out"} {
        ^bb0(%in: f32, %out: f32):
          linalg.yield %in : f32
        }
        %0 = arith.divui %thread, %c32_i32 : i32
        %1 = call @uniform(%0) : (i32) -> i32
        %2 = arith.muli %1, %c8_i32 : i32
        %3 = arith.muli %1, %c512_i32 : i32
        %intptr = memref.extract_aligned_pointer_as_index %shared : memref<24576xi8, #gpu.address_space<workgroup>> -> index
        %4 = arith.index_cast %intptr : index to i32
        %5 = arith.addi %4, %3 : i32
        %6 = arith.divui %thread, %c4_i32 : i32
        %7 = arith.remui %thread, %c4_i32 : i32
        %8 = arith.divui %6, %c8_i32 : i32
        %9 = arith.remui %6, %c8_i32 : i32
        call @store_chunk(%c0_i32, %c0_i32, %5, %2, %8, %9, %7, %own_sums, %thread, %out_channel, %tap_y.tap_x.in_channel, %split, %partials) : (i32, i32, i32, i32, i32, i32, i32, memref<1x4x1x8x4x1x1x2x2xf32>, i32, i32, i32, i32, memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>) -> ()
        return
      }
      func.func private @store_chunk(%arg0: i32, %arg1: i32, %arg2: i32, %arg3: i32, %arg4: i32, %arg5: i32, %arg6: i32, %own_sums: memref<1x4x1x8x4x1x1x2x2xf32>, %thread: i32, %out_channel: i32, %tap_y.tap_x.in_channel: i32, %split: i32, %partials: memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>) {
        %c3_i32 = arith.constant 3 : i32
        %c0_i32 = arith.constant 0 : i32
        %c4_i32 = arith.constant 4 : i32
        %c32_i32 = arith.constant 32 : i32
        %c1 = arith.constant 1 : index
        %c0 = arith.constant 0 : index
        %c8_i32 = arith.constant 8 : i32
        %c16_i32 = arith.constant 16 : i32
        %0 = arith.muli %arg0, %c16_i32 : i32
        %1 = arith.addi %arg3, %arg1 : i32
        %2 = arith.divui %arg1, %c8_i32 : i32
        %3 = arith.index_castui %arg4 : i32 to index
        %4 = arith.index_castui %arg5 : i32 to index
        %5 = arith.index_castui %arg6 : i32 to index
        %6 = arith.index_castui %arg0 : i32 to index
        %7 = arith.index_castui %2 : i32 to index
        %8 = memref.load %own_sums[%c0, %3, %c0, %4, %5, %6, %7, %c0, %c0] : memref<1x4x1x8x4x1x1x2x2xf32>
        %9 = memref.load %own_sums[%c0, %3, %c0, %4, %5, %6, %7, %c0, %c1] : memref<1x4x1x8x4x1x1x2x2xf32>
        %10 = memref.load %own_sums[%c0, %3, %c0, %4, %5, %6, %7, %c1, %c0] : memref<1x4x1x8x4x1x1x2x2xf32>
        %11 = memref.load %own_sums[%c0, %3, %c0, %4, %5, %6, %7, %c1, %c1] : memref<1x4x1x8x4x1x1x2x2xf32>
        %12 = arith.remui %thread, %c32_i32 : i32
        call @warp_barrier() : () -> ()
        %13 = arith.divui %12, %c4_i32 : i32
        %14 = arith.remui %12, %c4_i32 : i32
        %15 = arith.muli %14, %c8_i32 : i32
        %16 = arith.muli %13, %c32_i32 : i32
        %17 = arith.muli %c0_i32, %c32_i32 : i32
        %18 = arith.addi %16, %17 : i32
        %19 = arith.addi %18, %15 : i32
        %20 = arith.shrui %19, %c3_i32 : i32
        %21 = arith.andi %20, %c16_i32 : i32
        %22 = arith.xori %19, %21 : i32
        %23 = arith.addi %arg2, %22 : i32
        llvm.inline_asm has_side_effects convergent "st.shared.v2.b32 [$0], {$1, $2};", "r,f,f,~{memory}" %23, %8, %9 : (i32, f32, f32) -> ()
        %24 = arith.addi %13, %c8_i32 : i32
        %25 = arith.muli %24, %c32_i32 : i32
        %26 = arith.addi %25, %17 : i32
        %27 = arith.addi %26, %15 : i32
        %28 = arith.shrui %27, %c3_i32 : i32
        %29 = arith.andi %28, %c16_i32 : i32
        %30 = arith.xori %27, %29 : i32
        %31 = arith.addi %arg2, %30 : i32
        llvm.inline_asm has_side_effects convergent "st.shared.v2.b32 [$0], {$1, $2};", "r,f,f,~{memory}" %31, %10, %11 : (i32, f32, f32) -> ()
        call @warp_barrier() : () -> ()
        %32 = arith.muli %12, %c4_i32 : i32
        %33 = arith.divui %32, %c8_i32 : i32
        %34 = arith.remui %32, %c8_i32 : i32
        %35 = arith.addi %33, %0 : i32
        %36 = arith.addi %34, %1 : i32
        %37 = arith.muli %12, %c16_i32 : i32
        %38 = arith.shrui %37, %c3_i32 : i32
        %39 = arith.andi %38, %c16_i32 : i32
        %40 = arith.xori %37, %39 : i32
        %41 = arith.addi %arg2, %40 : i32
        %42 = llvm.inline_asm has_side_effects convergent "ld.shared.v4.b32 {$0, $1, $2, $3}, [$4];", "=f,=f,=f,=f,r,~{memory}" %41 : (i32) -> !llvm.struct<(f32, f32, f32, f32)>
        %43 = llvm.extractvalue %42[0] : !llvm.struct<(f32, f32, f32, f32)> 
        %44 = llvm.extractvalue %42[1] : !llvm.struct<(f32, f32, f32, f32)> 
        %45 = llvm.extractvalue %42[2] : !llvm.struct<(f32, f32, f32, f32)> 
        %46 = llvm.extractvalue %42[3] : !llvm.struct<(f32, f32, f32, f32)> 
        call @store_to_partials(%35, %36, %43, %44, %45, %46, %out_channel, %tap_y.tap_x.in_channel, %split, %partials) : (i32, i32, f32, f32, f32, f32, i32, i32, i32, memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>) -> ()
        return
      }
      func.func private @store_to_partials(%arg0: i32, %arg1: i32, %arg2: f32, %arg3: f32, %arg4: f32, %arg5: f32, %out_channel: i32, %tap_y.tap_x.in_channel: i32, %split: i32, %partials: memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>) {
        %c4_i32 = arith.constant 4 : i32
        %c9216_i32 = arith.constant 9216 : i32
        %c288_i32 = arith.constant 288 : i32
        %0 = arith.addi %out_channel, %arg0 : i32
        %1 = arith.addi %tap_y.tap_x.in_channel, %arg1 : i32
        %2 = arith.muli %0, %c288_i32 : i32
        %3 = arith.muli %split, %c9216_i32 : i32
        %4 = arith.addi %2, %3 : i32
        %5 = arith.addi %4, %1 : i32
        %6 = arith.divui %5, %c4_i32 : i32
        %7 = vector.from_elements %arg2, %arg3, %arg4, %arg5 : vector<4xf32>
        %8 = arith.index_castui %6 : i32 to index
        memref.store %7, %partials[%8] : memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
        return
      }
      func.func private @uniform(i32) -> i32
      func.func private @warp_barrier()
      func.func private @copy_if(i32, i64, i32, i1)
      func.func private @commit_copies()
    }
  }
  hal.executable.source public @split_k_reduce_1 {
    hal.executable.export public @split_k_reduce_1 ordinal(0) layout(#hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>]>) count(%arg0: !hal.device) -> (index, index, index) {
      %c9 = arith.constant 9 : index
      %c1 = arith.constant 1 : index
      %c1_0 = arith.constant 1 : index
      hal.return %c9, %c1, %c1_0 : index, index, index
    }
    builtin.module attributes {convgen.libraries = ["dialects/nvvm"]} {
      func.func @split_k_reduce_1() attributes {translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline workgroup_size = [256, 1, 1]>} {
        %c3_i32 = arith.constant 3 : i32
        %c2_i32 = arith.constant 2 : i32
        %c1_i32 = arith.constant 1 : i32
        %c0_i32 = arith.constant 0 : i32
        %cst = arith.constant 0.000000e+00 : f32
        %c4_i32 = arith.constant 4 : i32
        %c2304_i32 = arith.constant 2304 : i32
        %c72_i32 = arith.constant 72 : i32
        %c256_i32 = arith.constant 256 : i32
        %c0 = arith.constant 0 : index
        %partials = hal.interface.binding.subspan layout(<bindings = [#hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>]>) binding(0) alignment(16) offset(%c0) flags(ReadOnly) : memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
        %grad_weight = hal.interface.binding.subspan layout(<bindings = [#hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>]>) binding(1) alignment(16) offset(%c0) : memref<2304xvector<2xi32>, #hal.descriptor_type<storage_buffer>>
        %thread_id_x = gpu.thread_id x
        %thread = arith.index_castui %thread_id_x : index to i32
        scf.forall (%arg0, %arg1, %arg2) in (9, 1, 1) {
          %0 = arith.index_castui %arg0 : index to i32
          %1 = arith.muli %0, %c256_i32 : i32
          %2 = arith.addi %1, %thread : i32
          %major = arith.divui %2, %c72_i32 : i32
          %minor = arith.remui %2, %c72_i32 : i32
          %3 = arith.cmpi slt, %2, %c2304_i32 : i32
          %tap_y.tap_x.in_channel = arith.muli %minor, %c4_i32 : i32
          %4:4 = func.call @read_split(%c0_i32, %major, %tap_y.tap_x.in_channel, %partials, %3) : (i32, i32, i32, memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>, i1) -> (f32, f32, f32, f32)
          %5 = arith.addi %c0_i32, %c1_i32 : i32
          %6:4 = func.call @read_split(%5, %major, %tap_y.tap_x.in_channel, %partials, %3) : (i32, i32, i32, memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>, i1) -> (f32, f32, f32, f32)
          %7 = arith.addi %c0_i32, %c2_i32 : i32
          %8:4 = func.call @read_split(%7, %major, %tap_y.tap_x.in_channel, %partials, %3) : (i32, i32, i32, memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>, i1) -> (f32, f32, f32, f32)
          %9 = arith.addi %c0_i32, %c3_i32 : i32
          %10:4 = func.call @read_split(%9, %major, %tap_y.tap_x.in_channel, %partials, %3) : (i32, i32, i32, memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>, i1) -> (f32, f32, f32, f32)
          %11 = arith.addf %cst, %4#0 : f32
          %12 = arith.addf %cst, %4#1 : f32
          %13 = arith.addf %cst, %4#2 : f32
          %14 = arith.addf %cst, %4#3 : f32
          %15 = arith.addf %11, %6#0 : f32
          %16 = arith.addf %12, %6#1 : f32
          %17 = arith.addf %13, %6#2 : f32
          %18 = arith.addf %14, %6#3 : f32
          %19 = arith.addf %15, %8#0 : f32
          %20 = arith.addf %16, %8#1 : f32
          %21 = arith.addf %17, %8#2 : f32
          %22 = arith.addf %18, %8#3 : f32
          %23 = arith.addf %19, %10#0 : f32
          %24 = arith.addf %20, %10#1 : f32
          %25 = arith.addf %21, %10#2 : f32
          %26 = arith.addf %22, %10#3 : f32
          func.call @store_to_grad_weight(%major, %tap_y.tap_x.in_channel, %3, %23, %24, %25, %26, %grad_weight) : (i32, i32, i1, f32, f32, f32, f32, memref<2304xvector<2xi32>, #hal.descriptor_type<storage_buffer>>) -> ()
        } {mapping = [#gpu.block<x>, #gpu.block<y>, #gpu.block<z>]}
        return
      }
      func.func private @read_split(%arg0: i32, %major: i32, %tap_y.tap_x.in_channel: i32, %partials: memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>, %arg4: i1) -> (f32, f32, f32, f32) {
        %cst = arith.constant dense<0.000000e+00> : vector<4xf32>
        %c4_i32 = arith.constant 4 : i32
        %c9216_i32 = arith.constant 9216 : i32
        %c288_i32 = arith.constant 288 : i32
        %0 = arith.muli %major, %c288_i32 : i32
        %1 = arith.muli %arg0, %c9216_i32 : i32
        %2 = arith.addi %0, %1 : i32
        %3 = arith.addi %2, %tap_y.tap_x.in_channel : i32
        %4 = arith.divui %3, %c4_i32 : i32
        %5 = scf.if %arg4 -> (vector<4xf32>) {
          %10 = arith.index_castui %4 : i32 to index
          %11 = memref.load %partials[%10] : memref<9216xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
          scf.yield %11 : vector<4xf32>
        } else {
          scf.yield %cst : vector<4xf32>
        }
        %6 = vector.extract %5[0] : f32 from vector<4xf32>
        %7 = vector.extract %5[1] : f32 from vector<4xf32>
        %8 = vector.extract %5[2] : f32 from vector<4xf32>
        %9 = vector.extract %5[3] : f32 from vector<4xf32>
        return %6, %7, %8, %9 : f32, f32, f32, f32
      }
      func.func private @store_to_grad_weight(%major: i32, %tap_y.tap_x.in_channel: i32, %arg2: i1, %arg3: f32, %arg4: f32, %arg5: f32, %arg6: f32, %grad_weight: memref<2304xvector<2xi32>, #hal.descriptor_type<storage_buffer>>) {
        %c4_i32 = arith.constant 4 : i32
        %c288_i32 = arith.constant 288 : i32
        %0 = arith.muli %major, %c288_i32 : i32
        %1 = arith.addi %0, %tap_y.tap_x.in_channel : i32
        %2 = arith.divui %1, %c4_i32 : i32
        scf.if %arg2 {
          %3 = func.call @pair_f16(%arg3, %arg4) : (f32, f32) -> i32
          %4 = func.call @pair_f16(%arg5, %arg6) : (f32, f32) -> i32
          %5 = vector.from_elements %3, %4 : vector<2xi32>
          %6 = arith.index_castui %2 : i32 to index
          memref.store %5, %grad_weight[%6] : memref<2304xvector<2xi32>, #hal.descriptor_type<storage_buffer>>
        }
        return
      }
      func.func private @pair_f16(f32, f32) -> i32
    }
  }
  module @schedule attributes {transform.with_named_sequence} {
    transform.named_sequence @__transform_main(%arg0: !transform.any_op {transform.readonly}) {
      %0 = transform.structured.match ops{["func.func"]} attributes {sym_name = "implicit_gemm_0"} in %arg0 : (!transform.any_op) -> !transform.any_op
      %1 = transform.structured.match attributes {role = "move"} in %0 : (!transform.any_op) -> !transform.any_op
      %tiled_op, %forall_op = transform.structured.tile_using_forall %1 num_threads [1, 4](mapping = [#gpu.warp<linear_dim_1>, #gpu.warp<linear_dim_0>]) : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
      %2 = transform.param.constant {double, dtypes = ["f16", "f16"], shape = [16, 8, 16], threads = 32 : i64, unit = "mma"} -> !transform.any_param
      transform.annotate %forall_op "fragments" = %2 : !transform.any_op, !transform.any_param
      %3 = transform.structured.match attributes {role = "share_out"} in %0 : (!transform.any_op) -> !transform.any_op
      %tiled_op_0, %forall_op_1 = transform.structured.tile_using_forall %3 num_threads [1, 4](mapping = [#gpu.warp<linear_dim_1>, #gpu.warp<linear_dim_0>]) : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
      %4 = transform.param.constant {double, dtypes = ["f16", "f16"], shape = [16, 8, 16], threads = 32 : i64, unit = "mma"} -> !transform.any_param
      transform.annotate %forall_op_1 "fragments" = %4 : !transform.any_op, !transform.any_param
      %5 = transform.structured.match attributes {role = "multiply"} in %0 : (!transform.any_op) -> !transform.any_op
      %tiled_op_2, %forall_op_3 = transform.structured.tile_using_forall %5 num_threads [1, 4](mapping = [#gpu.warp<linear_dim_1>, #gpu.warp<linear_dim_0>]) : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
      %6 = transform.param.constant {double, dtypes = ["f16", "f16"], lags, shape = [16, 8, 16], threads = 32 : i64, unit = "mma"} -> !transform.any_param
      transform.annotate %forall_op_3 "fragments" = %6 : !transform.any_op, !transform.any_param
      %tiled_linalg_op, %loops:3 = transform.structured.tile_using_for %tiled_op_2 tile_sizes [0, 0, 16, 16, 8] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
      transform.loop.unroll %loops#0 factor = 4 : !transform.any_op
      %7 = transform.structured.match attributes {role = "sums"} in %0 : (!transform.any_op) -> !transform.any_op
      %8 = transform.param.constant 2 : i64 -> !transform.any_param
      transform.annotate %7 "owner_axes" = %8 : !transform.any_op, !transform.any_param
      %9 = transform.structured.match attributes {role = "iterator"} in %0 : (!transform.any_op) -> !transform.any_op
      %10 = transform.param.constant 0 : i64 -> !transform.any_param
      transform.annotate %9 "owner_axes" = %10 : !transform.any_op, !transform.any_param
      %11 = transform.structured.match attributes {role = "own"} in %0 : (!transform.any_op) -> !transform.any_op
      %12 = transform.param.constant 5 : i64 -> !transform.any_param
      transform.annotate %11 "owner_axes" = %12 : !transform.any_op, !transform.any_param
      %13 = transform.structured.match attributes {stage = "lhs"} in %0 : (!transform.any_op) -> !transform.any_op
      %14 = transform.param.constant "b32" -> !transform.any_param
      transform.annotate %13 "swizzle" = %14 : !transform.any_op, !transform.any_param
      %15 = transform.structured.match attributes {stage = "rhs"} in %0 : (!transform.any_op) -> !transform.any_op
      %16 = transform.param.constant "b64" -> !transform.any_param
      transform.annotate %15 "swizzle" = %16 : !transform.any_op, !transform.any_param
      %17 = transform.structured.match ops{["memref.alloc"]} in %0 : (!transform.any_op) -> !transform.any_op
      %18 = transform.param.constant 4 : i64 -> !transform.any_param
      transform.annotate %17 "shared_width" = %18 : !transform.any_op, !transform.any_param
      %19 = transform.param.constant 1 : i32 -> !transform.any_param
      transform.annotate %0 "nvvm.minctasm" = %19 : !transform.any_op, !transform.any_param
      transform.include @map_to_workgroups failures(propagate) (%0) : (!transform.any_op) -> ()
      transform.include @simplify failures(propagate) (%0) : (!transform.any_op) -> ()
      %20 = transform.structured.match ops{["func.func"]} attributes {sym_name = "split_k_reduce_1"} in %arg0 : (!transform.any_op) -> !transform.any_op
      %21 = transform.param.constant 1 : i32 -> !transform.any_param
      transform.annotate %20 "nvvm.minctasm" = %21 : !transform.any_op, !transform.any_param
      transform.include @map_to_workgroups failures(propagate) (%20) : (!transform.any_op) -> ()
      transform.iree.map_nested_forall_to_gpu_threads %20 workgroup_dims = [256, 1, 1] subgroup_size = 0 sync_after_distribution = false : (!transform.any_op) -> ()
      transform.include @simplify failures(propagate) (%20) : (!transform.any_op) -> ()
      transform.yield 
    }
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
  }
}