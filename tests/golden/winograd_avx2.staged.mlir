module {
  hal.executable.source public @steps {
    hal.executable.export public @keep_alive ordinal(0) layout(#hal.pipeline.layout<bindings = []>) count(%arg0: !hal.device) -> (index, index, index) {
      %c1 = arith.constant 1 : index
      %c1_0 = arith.constant 1 : index
      %c1_1 = arith.constant 1 : index
      hal.return %c1, %c1_0, %c1_1 : index, index, index
    }
    builtin.module attributes {convgen.libraries = ["dialects/memory", "dialects/x86_64", "dialects/prefetch", "dialects/avx2"], llvm.module_asm = [".pushsection convgen_code,\22aw\22", ".balign 8", ".quad count_items", ".quad run_item", ".popsection"]} {
      func.func private @transform_filter_0(%job: index, %scratch: index, %item: index) attributes {llvm.no_inline, no_inline} {
        %c16 = arith.constant 16 : index
        %0 = affine.apply affine_map<(d0) -> (d0 + 56)>(%job)
        %1 = call @load_word(%0) : (index) -> index
        %2 = affine.apply affine_map<(d0) -> (d0 + 80)>(%job)
        %3 = call @load_word(%2) : (index) -> index
        %packed = call @f32_at(%3) : (index) -> memref<?xf32>
        %weight = call @f32_at(%1) : (index) -> memref<?xf32>
        %4 = affine.apply affine_map<(d0) -> (d0 * 16)>(%item)
        %5 = arith.divui %4, %c16 : index
        %6 = affine.apply affine_map<(d0) -> (d0 * 8448)>(%5)
        call @fill_from_weight(%weight, %4, %packed, %6) : (memref<?xf32>, index, memref<?xf32>, index) -> ()
        return
      }
      func.func private @f32_at(%arg0: index) -> memref<?xf32> {
        %0 = arith.index_cast %arg0 : index to i64
        %1 = llvm.inttoptr %0 : i64 to !llvm.ptr
        %2 = llvm.mlir.zero : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>
        %3 = llvm.insertvalue %1, %2[0] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %4 = llvm.insertvalue %1, %3[1] : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> 
        %5 = builtin.unrealized_conversion_cast %4 : !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)> to memref<?xf32>
        return %5 : memref<?xf32>
      }
      func.func private @fill_from_weight(%weight: memref<?xf32>, %arg1: index, %packed: memref<?xf32>, %arg3: index) {
        %c3 = arith.constant 3 : index
        %c2 = arith.constant 2 : index
        %c8 = arith.constant 8 : index
        %c16 = arith.constant 16 : index
        %c1 = arith.constant 1 : index
        %c32 = arith.constant 32 : index
        %c0 = arith.constant 0 : index
        scf.for %in_channel = %c0 to %c32 step %c1 {
          scf.for %arg5 = %c0 to %c16 step %c8 {
            %0 = affine.apply affine_map<(d0, d1) -> (d0 + d1)>(%arg1, %arg5)
            %1:4 = func.call @transform_slice(%c0, %weight, %in_channel, %0) : (index, memref<?xf32>, index, index) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
            %2:4 = func.call @transform_slice(%c1, %weight, %in_channel, %0) : (index, memref<?xf32>, index, index) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
            %3:4 = func.call @transform_slice(%c2, %weight, %in_channel, %0) : (index, memref<?xf32>, index, index) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
            func.call @transform_line(%c0, %1#0, %2#0, %3#0, %packed, %arg3, %in_channel, %arg5) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<?xf32>, index, index, index) -> ()
            func.call @transform_line(%c1, %1#1, %2#1, %3#1, %packed, %arg3, %in_channel, %arg5) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<?xf32>, index, index, index) -> ()
            func.call @transform_line(%c2, %1#2, %2#2, %3#2, %packed, %arg3, %in_channel, %arg5) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<?xf32>, index, index, index) -> ()
            func.call @transform_line(%c3, %1#3, %2#3, %3#3, %packed, %arg3, %in_channel, %arg5) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<?xf32>, index, index, index) -> ()
          }
        }
        return
      }
      func.func private @transform_slice(%arg0: index, %weight: memref<?xf32>, %in_channel: index, %arg3: index) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) {
        %c2 = arith.constant 2 : index
        %c1 = arith.constant 1 : index
        %c0 = arith.constant 0 : index
        %0 = call @load_weight(%arg0, %c0, %weight, %in_channel, %arg3) : (index, index, memref<?xf32>, index, index) -> vector<8xf32>
        %1 = call @load_weight(%arg0, %c1, %weight, %in_channel, %arg3) : (index, index, memref<?xf32>, index, index) -> vector<8xf32>
        %2 = call @load_weight(%arg0, %c2, %weight, %in_channel, %arg3) : (index, index, memref<?xf32>, index, index) -> vector<8xf32>
        %3:4 = call @times_matrix(%0, %1, %2) : (vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
        return %3#0, %3#1, %3#2, %3#3 : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
      }
      func.func private @load_weight(%arg0: index, %arg1: index, %weight: memref<?xf32>, %in_channel: index, %arg4: index) -> vector<8xf32> {
        %cst = arith.constant dense<0.000000e+00> : vector<8xf32>
        %cst_0 = arith.constant dense<[0, 288, 576, 864, 1152, 1440, 1728, 2016]> : vector<8xi32>
        %cst_1 = arith.constant dense<true> : vector<8xi1>
        %0 = affine.apply affine_map<(d0, d1, d2, d3) -> (d0 + d1 * 288 + d2 * 96 + d3 * 32)>(%in_channel, %arg4, %arg0, %arg1)
        %1 = vector.gather %weight[%0] [%cst_0], %cst_1, %cst : memref<?xf32>, vector<8xi32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
        return %1 : vector<8xf32>
      }
      func.func private @times_matrix(%arg0: vector<8xf32>, %arg1: vector<8xf32>, %arg2: vector<8xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) {
        %cst = arith.constant dense<-1.000000e+00> : vector<8xf32>
        %cst_0 = arith.constant dense<-5.000000e-01> : vector<8xf32>
        %cst_1 = arith.constant dense<5.000000e-01> : vector<8xf32>
        %0 = arith.mulf %arg0, %cst_1 : vector<8xf32>
        %1 = vector.fma %arg2, %cst_1, %0 : vector<8xf32>
        %2 = vector.fma %arg1, %cst_1, %1 : vector<8xf32>
        %3 = vector.fma %arg1, %cst_0, %1 : vector<8xf32>
        %4 = arith.mulf %arg0, %cst : vector<8xf32>
        return %4, %2, %3, %arg2 : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
      }
      func.func private @transform_line(%arg0: index, %arg1: vector<8xf32>, %arg2: vector<8xf32>, %arg3: vector<8xf32>, %packed: memref<?xf32>, %arg5: index, %in_channel: index, %arg7: index) {
        %0:4 = call @times_matrix(%arg1, %arg2, %arg3) : (vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
        %1 = affine.apply affine_map<(d0, d1, d2, d3) -> (d0 + d1 * 528 + d2 * 16 + d3)>(%arg5, %arg0, %in_channel, %arg7)
        vector.store %0#0, %packed[%1] : memref<?xf32>, vector<8xf32>
        %2 = affine.apply affine_map<(d0, d1, d2, d3) -> (d0 + (d1 + 4) * 528 + d2 * 16 + d3)>(%arg5, %arg0, %in_channel, %arg7)
        vector.store %0#1, %packed[%2] : memref<?xf32>, vector<8xf32>
        %3 = affine.apply affine_map<(d0, d1, d2, d3) -> (d0 + (d1 + 8) * 528 + d2 * 16 + d3)>(%arg5, %arg0, %in_channel, %arg7)
        vector.store %0#2, %packed[%3] : memref<?xf32>, vector<8xf32>
        %4 = affine.apply affine_map<(d0, d1, d2, d3) -> (d0 + (d1 + 12) * 528 + d2 * 16 + d3)>(%arg5, %arg0, %in_channel, %arg7)
        vector.store %0#3, %packed[%4] : memref<?xf32>, vector<8xf32>
        return
      }
      func.func private @winograd_1(%job: index, %scratch: index, %item: index) attributes {llvm.no_inline, no_inline} {
        %c2 = arith.constant 2 : index
        %c15 = arith.constant 15 : index
        %cst = arith.constant dense<0.000000e+00> : vector<8xf32>
        %c1 = arith.constant 1 : index
        %c16 = arith.constant 16 : index
        %c0 = arith.constant 0 : index
        %0 = affine.apply affine_map<(d0) -> (d0 + 48)>(%job)
        %1 = call @load_word(%0) : (index) -> index
        %2 = affine.apply affine_map<(d0) -> (d0 + 64)>(%job)
        %3 = call @load_word(%2) : (index) -> index
        %4 = affine.apply affine_map<(d0) -> (d0 + 72)>(%job)
        %5 = call @load_word(%4) : (index) -> index
        %6 = affine.apply affine_map<(d0) -> (d0 + 80)>(%job)
        %7 = call @load_word(%6) : (index) -> index
        %packed = call @f32_at(%7) : (index) -> memref<?xf32>
        %bias = call @f32_at(%3) : (index) -> memref<?xf32>
        %output = call @f32_at(%5) : (index) -> memref<?xf32>
        %input = call @f32_at(%1) : (index) -> memref<?xf32>
        %lhs_stage = call @f32_at(%scratch) : (index) -> memref<?xf32>
        %8 = affine.apply affine_map<(d0) -> (d0 + 50176)>(%scratch)
        %sums_stage = call @f32_at(%8) : (index) -> memref<?xf32>
        %9 = affine.apply affine_map<(d0) -> (d0 + 80896)>(%scratch)
        %results_stage = call @f32_at(%9) : (index) -> memref<?xf32>
        %10 = affine.apply affine_map<(d0) -> (d0 + 81024)>(%scratch)
        %energies_stage = call @f32_at(%10) : (index) -> memref<?xf32>
        %11 = affine.apply affine_map<(d0) -> (d0 + 82048)>(%scratch)
        %limits_stage = call @f32_at(%11) : (index) -> memref<?xf32>
        %12 = affine.apply affine_map<(d0) -> (d0 + 82112)>(%scratch)
        %verdicts_stage = call @f32_at(%12) : (index) -> memref<?xf32>
        scf.for %arg3 = %c0 to %c16 step %c1 {
          %15 = affine.apply affine_map<(d0) -> (d0 * 16)>(%arg3)
          vector.store %cst, %energies_stage[%15] : memref<?xf32>, vector<8xf32>
          %16 = affine.apply affine_map<(d0) -> (d0 * 16 + 8)>(%arg3)
          vector.store %cst, %energies_stage[%16] : memref<?xf32>, vector<8xf32>
        }
        %13 = affine.apply affine_map<(d0) -> (d0 * 16)>(%item)
        call @fill_from_input(%13, %input, %lhs_stage, %energies_stage) : (index, memref<?xf32>, memref<?xf32>, memref<?xf32>) -> ()
        call @judge_tiles(%energies_stage, %limits_stage) : (memref<?xf32>, memref<?xf32>) -> ()
        %14 = affine.apply affine_map<(d0) -> (d0 + 1)>(%item)
        %m = arith.minsi %14, %c15 : index
        scf.for %arg3 = %c0 to %c2 step %c1 {
          %15 = affine.apply affine_map<(d0) -> (d0 * 16)>(%arg3)
          %16 = arith.divui %15, %c16 : index
          %sums = memref.alloc() : memref<16x4x4x2x8xf32>
          %17 = affine.apply affine_map<(d0) -> (d0 * 8448)>(%16)
          func.call @multiply(%sums, %lhs_stage, %packed, %17) : (memref<16x4x4x2x8xf32>, memref<?xf32>, memref<?xf32>, index) -> ()
          %18 = affine.apply affine_map<(d0) -> (d0 * 16)>(%m)
          func.call @store_tiles(%sums, %sums_stage, %arg3, %18, %input) : (memref<16x4x4x2x8xf32>, memref<?xf32>, index, index, memref<?xf32>) -> ()
          func.call @store_to_output(%13, %sums_stage, %limits_stage, %results_stage, %input, %verdicts_stage, %15, %packed, %bias, %output) : (index, memref<?xf32>, memref<?xf32>, memref<?xf32>, memref<?xf32>, memref<?xf32>, index, memref<?xf32>, memref<?xf32>, memref<?xf32>) -> ()
        }
        return
      }
      func.func private @fill_from_input(%arg0: index, %input: memref<?xf32>, %lhs_stage: memref<?xf32>, %energies_stage: memref<?xf32>) {
        %c3 = arith.constant 3 : index
        %c2 = arith.constant 2 : index
        %c32 = arith.constant 32 : index
        %cst = arith.constant dense<0.000000e+00> : vector<8xf32>
        %c8 = arith.constant 8 : index
        %c1 = arith.constant 1 : index
        %c16 = arith.constant 16 : index
        %c0 = arith.constant 0 : index
        scf.for %arg4 = %c0 to %c16 step %c1 {
          %0 = affine.apply affine_map<(d0, d1) -> (d0 + d1)>(%arg0, %arg4)
          %1 = arith.divui %0, %c8 : index
          %tile_1 = arith.remui %0, %c8 : index
          %image = arith.divui %1, %c8 : index
          %tile_0 = arith.remui %1, %c8 : index
          %alloca = memref.alloca() alignment = 64 : memref<16xf32>
          vector.store %cst, %alloca[%c0] : memref<16xf32>, vector<8xf32>
          vector.store %cst, %alloca[%c8] : memref<16xf32>, vector<8xf32>
          scf.for %arg5 = %c0 to %c32 step %c8 {
            %alloca_0 = memref.alloca() alignment = 64 : memref<16xf32>
            vector.store %cst, %alloca_0[%c0] : memref<16xf32>, vector<8xf32>
            vector.store %cst, %alloca_0[%c8] : memref<16xf32>, vector<8xf32>
            %10:4 = func.call @transform_slice_1(%c0, %tile_0, %tile_1, %input, %arg5, %image, %alloca_0) : (index, index, index, memref<?xf32>, index, index, memref<16xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
            %11:4 = func.call @transform_slice_1(%c1, %tile_0, %tile_1, %input, %arg5, %image, %alloca_0) : (index, index, index, memref<?xf32>, index, index, memref<16xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
            %12:4 = func.call @transform_slice_1(%c2, %tile_0, %tile_1, %input, %arg5, %image, %alloca_0) : (index, index, index, memref<?xf32>, index, index, memref<16xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
            %13:4 = func.call @transform_slice_1(%c3, %tile_0, %tile_1, %input, %arg5, %image, %alloca_0) : (index, index, index, memref<?xf32>, index, index, memref<16xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
            func.call @transform_line_1(%c0, %10#0, %11#0, %12#0, %13#0, %lhs_stage, %arg4, %arg5) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<?xf32>, index, index) -> ()
            func.call @transform_line_1(%c1, %10#1, %11#1, %12#1, %13#1, %lhs_stage, %arg4, %arg5) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<?xf32>, index, index) -> ()
            func.call @transform_line_1(%c2, %10#2, %11#2, %12#2, %13#2, %lhs_stage, %arg4, %arg5) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<?xf32>, index, index) -> ()
            func.call @transform_line_1(%c3, %10#3, %11#3, %12#3, %13#3, %lhs_stage, %arg4, %arg5) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<?xf32>, index, index) -> ()
            %14 = vector.load %alloca_0[%c0] : memref<16xf32>, vector<8xf32>
            %15 = vector.load %alloca_0[%c8] : memref<16xf32>, vector<8xf32>
            %16 = arith.addf %14, %15 : vector<8xf32>
            %17 = vector.load %alloca[%c0] : memref<16xf32>, vector<8xf32>
            %18 = arith.addf %17, %16 : vector<8xf32>
            vector.store %18, %alloca[%c0] : memref<16xf32>, vector<8xf32>
            %19 = vector.load %alloca[%c8] : memref<16xf32>, vector<8xf32>
            %20 = arith.addf %19, %15 : vector<8xf32>
            vector.store %20, %alloca[%c8] : memref<16xf32>, vector<8xf32>
          }
          %2 = vector.load %alloca[%c0] : memref<16xf32>, vector<8xf32>
          %3 = affine.apply affine_map<(d0) -> (d0 * 16)>(%arg4)
          %4 = vector.load %energies_stage[%3] : memref<?xf32>, vector<8xf32>
          %5 = arith.addf %4, %2 : vector<8xf32>
          vector.store %5, %energies_stage[%3] : memref<?xf32>, vector<8xf32>
          %6 = vector.load %alloca[%c8] : memref<16xf32>, vector<8xf32>
          %7 = affine.apply affine_map<(d0) -> (d0 * 16 + 8)>(%arg4)
          %8 = vector.load %energies_stage[%7] : memref<?xf32>, vector<8xf32>
          %9 = arith.addf %8, %6 : vector<8xf32>
          vector.store %9, %energies_stage[%7] : memref<?xf32>, vector<8xf32>
        }
        return
      }
      func.func private @transform_slice_1(%arg0: index, %tile_0: index, %tile_1: index, %input: memref<?xf32>, %arg4: index, %image: index, %arg6: memref<16xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) {
        %c3 = arith.constant 3 : index
        %c2 = arith.constant 2 : index
        %c1 = arith.constant 1 : index
        %c0 = arith.constant 0 : index
        %0 = call @load_input(%arg0, %c0, %tile_0, %tile_1, %input, %arg4, %image, %arg6) : (index, index, index, index, memref<?xf32>, index, index, memref<16xf32>) -> vector<8xf32>
        %1 = call @load_input(%arg0, %c1, %tile_0, %tile_1, %input, %arg4, %image, %arg6) : (index, index, index, index, memref<?xf32>, index, index, memref<16xf32>) -> vector<8xf32>
        %2 = call @load_input(%arg0, %c2, %tile_0, %tile_1, %input, %arg4, %image, %arg6) : (index, index, index, index, memref<?xf32>, index, index, memref<16xf32>) -> vector<8xf32>
        %3 = call @load_input(%arg0, %c3, %tile_0, %tile_1, %input, %arg4, %image, %arg6) : (index, index, index, index, memref<?xf32>, index, index, memref<16xf32>) -> vector<8xf32>
        %4:4 = call @times_matrix_1(%0, %1, %2, %3) : (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
        return %4#0, %4#1, %4#2, %4#3 : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
      }
      func.func private @load_input(%arg0: index, %arg1: index, %tile_0: index, %tile_1: index, %input: memref<?xf32>, %arg5: index, %image: index, %arg7: memref<16xf32>) -> vector<8xf32> {
        %cst = arith.constant dense<0.000000e+00> : vector<8xf32>
        %c16 = arith.constant 16 : index
        %0 = affine.apply affine_map<(d0, d1) -> (d0 * 2 + d1 - 1)>(%tile_0, %arg0)
        %1 = arith.cmpi ult, %0, %c16 : index
        %2 = affine.apply affine_map<(d0, d1) -> (d0 * 2 + d1 - 1)>(%tile_1, %arg1)
        %3 = arith.cmpi ult, %2, %c16 : index
        %4 = arith.andi %1, %3 : i1
        %5 = vector.broadcast %4 : i1 to vector<8xi1>
        %6 = affine.apply affine_map<(d0, d1, d2, d3, d4, d5) -> (d0 + d1 * 8192 + d2 * 1024 + d3 * 64 + d4 * 512 + d5 * 32 - 544)>(%arg5, %image, %tile_0, %tile_1, %arg0, %arg1)
        %7 = vector.maskedload %input[%6], %5, %cst : memref<?xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
        call @add_square(%arg0, %arg1, %7, %arg7) : (index, index, vector<8xf32>, memref<16xf32>) -> ()
        return %7 : vector<8xf32>
      }
      func.func private @add_square(%arg0: index, %arg1: index, %arg2: vector<8xf32>, %arg3: memref<16xf32>) {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %0 = affine.apply affine_map<(d0) -> (d0 + 1)>(%arg0)
        %1 = arith.divui %0, %c2 : index
        %2 = arith.remui %0, %c2 : index
        %3 = affine.apply affine_map<(d0) -> (d0 - 1)>(%1)
        %4 = arith.cmpi ult, %3, %c1 : index
        %5 = arith.cmpi sle, %2, %c1 : index
        %6 = arith.andi %4, %5 : i1
        %7 = affine.apply affine_map<(d0) -> (d0 + 1)>(%arg1)
        %8 = arith.divui %7, %c2 : index
        %9 = arith.remui %7, %c2 : index
        %10 = affine.apply affine_map<(d0) -> (d0 - 1)>(%8)
        %11 = arith.cmpi ult, %10, %c1 : index
        %12 = arith.cmpi sle, %9, %c1 : index
        %13 = arith.andi %11, %12 : i1
        %14 = arith.andi %6, %13 : i1
        %15 = affine.apply affine_map<(d0, d1) -> (d0 + d1 - 1)>(%8, %1)
        %16 = arith.select %14, %15, %c0 : index
        %17 = affine.apply affine_map<(d0) -> (d0 * 8)>(%16)
        %18 = vector.load %arg3[%17] : memref<16xf32>, vector<8xf32>
        %19 = vector.fma %arg2, %arg2, %18 : vector<8xf32>
        vector.store %19, %arg3[%17] : memref<16xf32>, vector<8xf32>
        return
      }
      func.func private @times_matrix_1(%arg0: vector<8xf32>, %arg1: vector<8xf32>, %arg2: vector<8xf32>, %arg3: vector<8xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) {
        %0 = arith.addf %arg2, %arg1 : vector<8xf32>
        %1 = arith.subf %arg2, %arg1 : vector<8xf32>
        %2 = arith.subf %arg2, %arg0 : vector<8xf32>
        %3 = arith.subf %arg3, %arg1 : vector<8xf32>
        return %2, %0, %1, %3 : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
      }
      func.func private @transform_line_1(%arg0: index, %arg1: vector<8xf32>, %arg2: vector<8xf32>, %arg3: vector<8xf32>, %arg4: vector<8xf32>, %lhs_stage: memref<?xf32>, %arg6: index, %arg7: index) {
        %0:4 = call @times_matrix_1(%arg1, %arg2, %arg3, %arg4) : (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>)
        %1 = affine.apply affine_map<(d0, d1, d2) -> (d0 * 784 + d1 * 48 + d2)>(%arg0, %arg6, %arg7)
        vector.store %0#0, %lhs_stage[%1] : memref<?xf32>, vector<8xf32>
        %2 = affine.apply affine_map<(d0, d1, d2) -> ((d0 + 4) * 784 + d1 * 48 + d2)>(%arg0, %arg6, %arg7)
        vector.store %0#1, %lhs_stage[%2] : memref<?xf32>, vector<8xf32>
        %3 = affine.apply affine_map<(d0, d1, d2) -> ((d0 + 8) * 784 + d1 * 48 + d2)>(%arg0, %arg6, %arg7)
        vector.store %0#2, %lhs_stage[%3] : memref<?xf32>, vector<8xf32>
        %4 = affine.apply affine_map<(d0, d1, d2) -> ((d0 + 12) * 784 + d1 * 48 + d2)>(%arg0, %arg6, %arg7)
        vector.store %0#3, %lhs_stage[%4] : memref<?xf32>, vector<8xf32>
        return
      }
      func.func private @judge_tiles(%energies_stage: memref<?xf32>, %limits_stage: memref<?xf32>) {
        %cst = arith.constant dense<3.40282347E+38> : vector<8xf32>
        %cst_0 = arith.constant dense<-1.000000e+00> : vector<8xf32>
        %cst_1 = arith.constant dense<0.000000e+00> : vector<8xf32>
        %cst_2 = arith.constant dense<1.638400e+04> : vector<8xf32>
        %cst_3 = arith.constant dense<0x7F800000> : vector<8xf32>
        %cst_4 = arith.constant dense<9.86076131E-32> : vector<8xf32>
        %c8 = arith.constant 8 : index
        %c16 = arith.constant 16 : index
        %c0 = arith.constant 0 : index
        scf.for %arg2 = %c0 to %c16 step %c8 {
          %0 = affine.apply affine_map<(d0) -> (d0 * 2)>(%arg2)
          %1 = func.call @sum_energies(%0, %energies_stage) : (index, memref<?xf32>) -> vector<8xf32>
          %2 = affine.apply affine_map<(d0) -> (d0 * 2 + 1)>(%arg2)
          %3 = func.call @sum_energies(%2, %energies_stage) : (index, memref<?xf32>) -> vector<8xf32>
          %4 = arith.cmpf oge, %1, %cst_4 : vector<8xf32>
          %5 = arith.cmpf olt, %1, %cst_3 : vector<8xf32>
          %6 = arith.andi %4, %5 : vector<8xi1>
          %7 = arith.mulf %3, %cst_2 : vector<8xf32>
          %8 = arith.cmpf oge, %7, %1 : vector<8xf32>
          %9 = arith.andi %6, %8 : vector<8xi1>
          %10 = arith.cmpf oeq, %1, %cst_1 : vector<8xf32>
          %11 = arith.select %10, %cst_1, %cst_0 : vector<8xi1>, vector<8xf32>
          %12 = arith.select %9, %cst, %11 : vector<8xi1>, vector<8xf32>
          vector.store %12, %limits_stage[%arg2] : memref<?xf32>, vector<8xf32>
        }
        return
      }
      func.func private @sum_energies(%arg0: index, %energies_stage: memref<?xf32>) -> vector<8xf32> {
        %0 = affine.apply affine_map<(d0) -> (d0 * 8)>(%arg0)
        %1 = vector.load %energies_stage[%0] : memref<?xf32>, vector<8xf32>
        %2 = affine.apply affine_map<(d0) -> (d0 * 8 + 16)>(%arg0)
        %3 = vector.load %energies_stage[%2] : memref<?xf32>, vector<8xf32>
        %4 = affine.apply affine_map<(d0) -> (d0 * 8 + 32)>(%arg0)
        %5 = vector.load %energies_stage[%4] : memref<?xf32>, vector<8xf32>
        %6 = affine.apply affine_map<(d0) -> (d0 * 8 + 48)>(%arg0)
        %7 = vector.load %energies_stage[%6] : memref<?xf32>, vector<8xf32>
        %8 = affine.apply affine_map<(d0) -> (d0 * 8 + 64)>(%arg0)
        %9 = vector.load %energies_stage[%8] : memref<?xf32>, vector<8xf32>
        %10 = affine.apply affine_map<(d0) -> (d0 * 8 + 80)>(%arg0)
        %11 = vector.load %energies_stage[%10] : memref<?xf32>, vector<8xf32>
        %12 = affine.apply affine_map<(d0) -> (d0 * 8 + 96)>(%arg0)
        %13 = vector.load %energies_stage[%12] : memref<?xf32>, vector<8xf32>
        %14 = affine.apply affine_map<(d0) -> (d0 * 8 + 112)>(%arg0)
        %15 = vector.load %energies_stage[%14] : memref<?xf32>, vector<8xf32>
        %16 = vector.shuffle %1, %3 [0, 2, 4, 6, 8, 10, 12, 14] : vector<8xf32>, vector<8xf32>
        %17 = vector.shuffle %1, %3 [1, 3, 5, 7, 9, 11, 13, 15] : vector<8xf32>, vector<8xf32>
        %18 = arith.addf %16, %17 : vector<8xf32>
        %19 = vector.shuffle %5, %7 [0, 2, 4, 6, 8, 10, 12, 14] : vector<8xf32>, vector<8xf32>
        %20 = vector.shuffle %5, %7 [1, 3, 5, 7, 9, 11, 13, 15] : vector<8xf32>, vector<8xf32>
        %21 = arith.addf %19, %20 : vector<8xf32>
        %22 = vector.shuffle %9, %11 [0, 2, 4, 6, 8, 10, 12, 14] : vector<8xf32>, vector<8xf32>
        %23 = vector.shuffle %9, %11 [1, 3, 5, 7, 9, 11, 13, 15] : vector<8xf32>, vector<8xf32>
        %24 = arith.addf %22, %23 : vector<8xf32>
        %25 = vector.shuffle %13, %15 [0, 2, 4, 6, 8, 10, 12, 14] : vector<8xf32>, vector<8xf32>
        %26 = vector.shuffle %13, %15 [1, 3, 5, 7, 9, 11, 13, 15] : vector<8xf32>, vector<8xf32>
        %27 = arith.addf %25, %26 : vector<8xf32>
        %28 = vector.shuffle %18, %21 [0, 2, 4, 6, 8, 10, 12, 14] : vector<8xf32>, vector<8xf32>
        %29 = vector.shuffle %18, %21 [1, 3, 5, 7, 9, 11, 13, 15] : vector<8xf32>, vector<8xf32>
        %30 = arith.addf %28, %29 : vector<8xf32>
        %31 = vector.shuffle %24, %27 [0, 2, 4, 6, 8, 10, 12, 14] : vector<8xf32>, vector<8xf32>
        %32 = vector.shuffle %24, %27 [1, 3, 5, 7, 9, 11, 13, 15] : vector<8xf32>, vector<8xf32>
        %33 = arith.addf %31, %32 : vector<8xf32>
        %34 = vector.shuffle %30, %33 [0, 2, 4, 6, 8, 10, 12, 14] : vector<8xf32>, vector<8xf32>
        %35 = vector.shuffle %30, %33 [1, 3, 5, 7, 9, 11, 13, 15] : vector<8xf32>, vector<8xf32>
        %36 = arith.addf %34, %35 : vector<8xf32>
        return %36 : vector<8xf32>
      }
      func.func private @multiply(%sums: memref<16x4x4x2x8xf32>, %lhs_stage: memref<?xf32>, %packed: memref<?xf32>, %arg3: index) {
        %c0 = arith.constant 0 : index
        %cst = arith.constant 0.000000e+00 : f32
        linalg.fill ins(%cst : f32) outs(%sums : memref<16x4x4x2x8xf32>)
        %lhs = memref.reinterpret_cast %lhs_stage to offset: [%c0], sizes: [16, 4, 4, 32], strides: [784, 192, 48, 1] : memref<?xf32> to memref<16x4x4x32xf32, strided<[784, 192, 48, 1], offset: ?>>
        %rhs = memref.reinterpret_cast %packed to offset: [%arg3], sizes: [16, 2, 32, 8], strides: [528, 8, 16, 1] : memref<?xf32> to memref<16x2x32x8xf32, strided<[528, 8, 16, 1], offset: ?>>
        linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4, d5) -> (d0, d1, d2, d5)>, affine_map<(d0, d1, d2, d3, d4, d5) -> (d0, d3, d5, d4)>, affine_map<(d0, d1, d2, d3, d4, d5) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%lhs, %rhs : memref<16x4x4x32xf32, strided<[784, 192, 48, 1], offset: ?>>, memref<16x2x32x8xf32, strided<[528, 8, 16, 1], offset: ?>>) outs(%sums : memref<16x4x4x2x8xf32>) {
        ^bb0(%in: f32, %in_0: f32, %out: f32):
          %0 = arith.mulf %in, %in_0 : f32
          %1 = arith.addf %out, %0 : f32
          linalg.yield %1 : f32
        }
        return
      }
      func.func private @store_tiles(%sums: memref<16x4x4x2x8xf32>, %sums_stage: memref<?xf32>, %arg2: index, %arg3: index, %input: memref<?xf32>) {
        %c3 = arith.constant 3 : index
        %c2 = arith.constant 2 : index
        %c1 = arith.constant 1 : index
        %cst = arith.constant 0.000000e+00 : f32
        %c0 = arith.constant 0 : index
        scf.forall (%arg5, %arg6) in (16, 4) {
          %0 = vector.transfer_read %sums[%arg5, %arg6, %c0, %c0, %c0], %cst {in_bounds = [true, true, true, true, true]} : memref<16x4x4x2x8xf32>, vector<1x1x4x2x8xf32>
          %tile = vector.extract %0[0, 0] : vector<4x2x8xf32> from vector<1x1x4x2x8xf32>
          %1 = vector.extract %tile[0] : vector<2x8xf32> from vector<4x2x8xf32>
          %2 = affine.apply affine_map<(d0, d1) -> (d0 * 272 + d1 * 64)>(%arg5, %arg6)
          func.call @keep_row(%c0, %1, %sums_stage, %2) : (index, vector<2x8xf32>, memref<?xf32>, index) -> ()
          %3 = vector.extract %tile[1] : vector<2x8xf32> from vector<4x2x8xf32>
          func.call @keep_row(%c1, %3, %sums_stage, %2) : (index, vector<2x8xf32>, memref<?xf32>, index) -> ()
          %4 = vector.extract %tile[2] : vector<2x8xf32> from vector<4x2x8xf32>
          func.call @keep_row(%c2, %4, %sums_stage, %2) : (index, vector<2x8xf32>, memref<?xf32>, index) -> ()
          %5 = vector.extract %tile[3] : vector<2x8xf32> from vector<4x2x8xf32>
          func.call @keep_row(%c3, %5, %sums_stage, %2) : (index, vector<2x8xf32>, memref<?xf32>, index) -> ()
          %6 = affine.apply affine_map<(d0, d1, d2) -> (d0 * 64 + d1 + d2 * 4)>(%arg2, %arg6, %arg5)
          func.call @prefetch_input(%6, %arg3, %input) : (index, index, memref<?xf32>) -> ()
        }
        return
      }
      func.func private @keep_row(%arg0: index, %arg1: vector<2x8xf32>, %sums_stage: memref<?xf32>, %arg3: index) {
        %0 = vector.extract %arg1[0] : vector<8xf32> from vector<2x8xf32>
        %1 = vector.extract %arg1[1] : vector<8xf32> from vector<2x8xf32>
        %2 = affine.apply affine_map<(d0, d1) -> (d0 + d1 * 16)>(%arg3, %arg0)
        vector.store %0, %sums_stage[%2] : memref<?xf32>, vector<8xf32>
        %3 = affine.apply affine_map<(d0, d1) -> (d0 + d1 * 16 + 8)>(%arg3, %arg0)
        vector.store %1, %sums_stage[%3] : memref<?xf32>, vector<8xf32>
        return
      }
      func.func private @prefetch_input(%arg0: index, %arg1: index, %input: memref<?xf32>) {
        %c8 = arith.constant 8 : index
        %c16 = arith.constant 16 : index
        %c2 = arith.constant 2 : index
        %c1 = arith.constant 1 : index
        %c64 = arith.constant 64 : index
        %0 = affine.apply affine_map<(d0) -> (d0 + 1)>(%arg0)
        %1 = arith.minsi %0, %c64 : index
        scf.for %arg3 = %arg0 to %1 step %c1 {
          %2 = arith.divui %arg3, %c2 : index
          %3 = arith.remui %arg3, %c2 : index
          %4 = arith.divui %2, %c16 : index
          %5 = arith.remui %2, %c16 : index
          %6 = affine.apply affine_map<(d0, d1) -> (d0 + d1)>(%arg1, %5)
          %image.tile_0 = arith.divui %6, %c8 : index
          %tile_1 = arith.remui %6, %c8 : index
          %7 = affine.apply affine_map<(d0, d1, d2, d3) -> (d0 * 64 + (d1 + 2) * 512 + (d2 + 2) * 32 + d3 * 1024 - 544)>(%tile_1, %4, %3, %image.tile_0)
          memref.prefetch %input[%7], read, locality<2>, data : memref<?xf32>
          %8 = affine.apply affine_map<(d0, d1, d2, d3) -> (d0 * 64 + (d1 + 2) * 512 + (d2 + 2) * 32 + d3 * 1024 - 528)>(%tile_1, %4, %3, %image.tile_0)
          memref.prefetch %input[%8], read, locality<2>, data : memref<?xf32>
        }
        return
      }
      func.func private @store_to_output(%arg0: index, %sums_stage: memref<?xf32>, %limits_stage: memref<?xf32>, %results_stage: memref<?xf32>, %input: memref<?xf32>, %verdicts_stage: memref<?xf32>, %arg6: index, %packed: memref<?xf32>, %bias: memref<?xf32>, %output: memref<?xf32>) {
        %c24 = arith.constant 24 : index
        %cst = arith.constant dense<true> : vector<8xi1>
        %c3 = arith.constant 3 : index
        %c2 = arith.constant 2 : index
        %c8 = arith.constant 8 : index
        %c1 = arith.constant 1 : index
        %c16 = arith.constant 16 : index
        %c0 = arith.constant 0 : index
        scf.for %arg10 = %c0 to %c16 step %c1 {
          %0 = affine.apply affine_map<(d0, d1) -> (d0 + d1)>(%arg0, %arg10)
          %1 = arith.divui %0, %c8 : index
          %tile_1 = arith.remui %0, %c8 : index
          %image = arith.divui %1, %c8 : index
          %tile_0 = arith.remui %1, %c8 : index
          scf.for %arg11 = %c0 to %c16 step %c8 {
            %2:2 = func.call @transform_slice_2(%c0, %sums_stage, %arg10, %arg11) : (index, memref<?xf32>, index, index) -> (vector<8xf32>, vector<8xf32>)
            %3:2 = func.call @transform_slice_2(%c1, %sums_stage, %arg10, %arg11) : (index, memref<?xf32>, index, index) -> (vector<8xf32>, vector<8xf32>)
            %4:2 = func.call @transform_slice_2(%c2, %sums_stage, %arg10, %arg11) : (index, memref<?xf32>, index, index) -> (vector<8xf32>, vector<8xf32>)
            %5:2 = func.call @transform_slice_2(%c3, %sums_stage, %arg10, %arg11) : (index, memref<?xf32>, index, index) -> (vector<8xf32>, vector<8xf32>)
            %6:2 = func.call @transform_line_2(%c0, %2#0, %3#0, %4#0, %5#0) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>)
            %7:2 = func.call @transform_line_2(%c1, %2#1, %3#1, %4#1, %5#1) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>)
            %8 = memref.load %limits_stage[%arg10] : memref<?xf32>
            %9 = arith.addf %6#0, %6#1 : vector<8xf32>
            %10 = arith.addf %7#0, %7#1 : vector<8xf32>
            %11 = arith.addf %9, %10 : vector<8xf32>
            %12 = math.absf %11 : vector<8xf32>
            %13 = vector.broadcast %8 : f32 to vector<8xf32>
            %14 = arith.cmpf ole, %12, %13 : vector<8xf32>
            %15 = arith.xori %14, %cst : vector<8xi1>
            %16 = vector.reduction <or>, %15 : vector<8xi1> into i1
            scf.if %16 {
              vector.store %6#0, %results_stage[%c0] : memref<?xf32>, vector<8xf32>
              vector.store %6#1, %results_stage[%c16] : memref<?xf32>, vector<8xf32>
              vector.store %7#0, %results_stage[%c8] : memref<?xf32>, vector<8xf32>
              vector.store %7#1, %results_stage[%c24] : memref<?xf32>, vector<8xf32>
              %17 = affine.apply affine_map<(d0, d1) -> (d0 + d1)>(%arg6, %arg11)
              func.call @store_with_repairs(%limits_stage, %arg10, %tile_0, %tile_1, %input, %image, %verdicts_stage, %results_stage, %arg6, %packed, %17, %bias, %output) : (memref<?xf32>, index, index, index, memref<?xf32>, index, memref<?xf32>, memref<?xf32>, index, memref<?xf32>, index, memref<?xf32>, memref<?xf32>) -> ()
            } else {
              %17 = affine.apply affine_map<(d0, d1) -> (d0 + d1)>(%arg6, %arg11)
              func.call @store_vector(%6#0, %c0, %c0, %bias, %17, %output, %image, %tile_0, %tile_1) : (vector<8xf32>, index, index, memref<?xf32>, index, memref<?xf32>, index, index, index) -> ()
              func.call @store_vector(%6#1, %c1, %c0, %bias, %17, %output, %image, %tile_0, %tile_1) : (vector<8xf32>, index, index, memref<?xf32>, index, memref<?xf32>, index, index, index) -> ()
              func.call @store_vector(%7#0, %c0, %c1, %bias, %17, %output, %image, %tile_0, %tile_1) : (vector<8xf32>, index, index, memref<?xf32>, index, memref<?xf32>, index, index, index) -> ()
              func.call @store_vector(%7#1, %c1, %c1, %bias, %17, %output, %image, %tile_0, %tile_1) : (vector<8xf32>, index, index, memref<?xf32>, index, memref<?xf32>, index, index, index) -> ()
            }
          }
        }
        return
      }
      func.func private @transform_slice_2(%arg0: index, %sums_stage: memref<?xf32>, %arg2: index, %arg3: index) -> (vector<8xf32>, vector<8xf32>) {
        %0 = affine.apply affine_map<(d0, d1, d2) -> (d0 * 1088 + d1 * 16 + d2)>(%arg0, %arg2, %arg3)
        %1 = vector.load %sums_stage[%0] : memref<?xf32>, vector<8xf32>
        %2 = affine.apply affine_map<(d0, d1, d2) -> ((d0 * 4 + 1) * 272 + d1 * 16 + d2)>(%arg0, %arg2, %arg3)
        %3 = vector.load %sums_stage[%2] : memref<?xf32>, vector<8xf32>
        %4 = affine.apply affine_map<(d0, d1, d2) -> ((d0 * 4 + 2) * 272 + d1 * 16 + d2)>(%arg0, %arg2, %arg3)
        %5 = vector.load %sums_stage[%4] : memref<?xf32>, vector<8xf32>
        %6 = affine.apply affine_map<(d0, d1, d2) -> ((d0 * 4 + 3) * 272 + d1 * 16 + d2)>(%arg0, %arg2, %arg3)
        %7 = vector.load %sums_stage[%6] : memref<?xf32>, vector<8xf32>
        %8:2 = call @times_matrix_2(%1, %3, %5, %7) : (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>)
        return %8#0, %8#1 : vector<8xf32>, vector<8xf32>
      }
      func.func private @times_matrix_2(%arg0: vector<8xf32>, %arg1: vector<8xf32>, %arg2: vector<8xf32>, %arg3: vector<8xf32>) -> (vector<8xf32>, vector<8xf32>) {
        %0 = arith.addf %arg1, %arg2 : vector<8xf32>
        %1 = arith.subf %arg1, %arg2 : vector<8xf32>
        %2 = arith.addf %arg0, %0 : vector<8xf32>
        %3 = arith.addf %1, %arg3 : vector<8xf32>
        return %2, %3 : vector<8xf32>, vector<8xf32>
      }
      func.func private @transform_line_2(%arg0: index, %arg1: vector<8xf32>, %arg2: vector<8xf32>, %arg3: vector<8xf32>, %arg4: vector<8xf32>) -> (vector<8xf32>, vector<8xf32>) {
        %0:2 = call @times_matrix_2(%arg1, %arg2, %arg3, %arg4) : (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>)
        return %0#0, %0#1 : vector<8xf32>, vector<8xf32>
      }
      func.func private @store_with_repairs(%limits_stage: memref<?xf32>, %arg1: index, %tile_0: index, %tile_1: index, %input: memref<?xf32>, %image: index, %verdicts_stage: memref<?xf32>, %results_stage: memref<?xf32>, %arg8: index, %packed: memref<?xf32>, %arg10: index, %bias: memref<?xf32>, %output: memref<?xf32>) attributes {llvm.no_inline, no_inline} {
        %cst = arith.constant dense<3.81469727E-6> : vector<8xf32>
        %cst_0 = arith.constant dense<0.000000e+00> : vector<8xf32>
        %cst_1 = arith.constant 1.000000e+00 : f32
        %cst_2 = arith.constant 2.000000e+00 : f32
        %cst_3 = arith.constant dense<true> : vector<8xi1>
        %cst_4 = arith.constant dense<3.40282347E+38> : vector<8xf32>
        %cst_5 = arith.constant dense<2.000000e+00> : vector<1xf32>
        %cst_6 = arith.constant dense<1.000000e+00> : vector<1xf32>
        %cst_7 = arith.constant dense<0.000000e+00> : vector<1xf64>
        %cst_8 = arith.constant dense<0.000000e+00> : vector<1xf32>
        %cst_9 = arith.constant dense<1.638400e+04> : vector<1xf64>
        %cst_10 = arith.constant dense<0x7FF0000000000000> : vector<1xf64>
        %cst_11 = arith.constant dense<1.0020841800044864E-292> : vector<1xf64>
        %c2 = arith.constant 2 : index
        %c3 = arith.constant 3 : index
        %c9 = arith.constant 9 : index
        %cst_12 = arith.constant dense<2.2250738585072014E-308> : vector<8xf64>
        %cst_13 = arith.constant dense<0.000000e+00> : vector<8xf64>
        %c8 = arith.constant 8 : index
        %c32 = arith.constant 32 : index
        %c4 = arith.constant 4 : index
        %c16 = arith.constant 16 : index
        %c1 = arith.constant 1 : index
        %c5 = arith.constant 5 : index
        %c0 = arith.constant 0 : index
        %cst_14 = arith.constant -2.000000e+00 : f32
        %0 = memref.load %limits_stage[%arg1] : memref<?xf32>
        %1 = arith.cmpf une, %0, %cst_14 : f32
        scf.if %1 {
          %alloca = memref.alloca() alignment = 64 : memref<16xf64>
          %alloca_15 = memref.alloca() alignment = 64 : memref<5xf64>
          scf.for %arg13 = %c0 to %c5 step %c1 {
            vector.store %cst_7, %alloca_15[%arg13] : memref<5xf64>, vector<1xf64>
          }
          %alloca_16 = memref.alloca() alignment = 64 : memref<8xf64>
          scf.for %arg13 = %c0 to %c16 step %c1 {
            %4 = arith.divui %arg13, %c4 : index
            %5 = arith.remui %arg13, %c4 : index
            vector.store %cst_13, %alloca_16[%c0] : memref<8xf64>, vector<8xf64>
            scf.for %arg14 = %c0 to %c32 step %c8 {
              %11 = affine.apply affine_map<(d0, d1) -> (d0 * 2 + d1 - 1)>(%tile_0, %4)
              %12 = arith.cmpi ult, %11, %c16 : index
              %13 = affine.apply affine_map<(d0, d1) -> (d0 * 2 + d1 - 1)>(%tile_1, %5)
              %14 = arith.cmpi ult, %13, %c16 : index
              %15 = arith.andi %12, %14 : i1
              %16 = vector.broadcast %15 : i1 to vector<8xi1>
              %17 = affine.apply affine_map<(d0, d1, d2, d3, d4, d5) -> (d0 + d1 * 8192 + d2 * 1024 + d3 * 64 + d4 * 512 + d5 * 32 - 544)>(%arg14, %image, %tile_0, %tile_1, %4, %5)
              %18 = vector.maskedload %input[%17], %16, %cst_0 : memref<?xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
              %19 = arith.extf %18 : vector<8xf32> to vector<8xf64>
              %20 = arith.cmpf une, %19, %cst_13 : vector<8xf64>
              %21 = arith.select %20, %cst_12, %cst_13 : vector<8xi1>, vector<8xf64>
              %22 = vector.fma %19, %19, %21 : vector<8xf64>
              %23 = vector.load %alloca_16[%c0] : memref<8xf64>, vector<8xf64>
              %24 = arith.addf %23, %22 : vector<8xf64>
              vector.store %24, %alloca_16[%c0] : memref<8xf64>, vector<8xf64>
            }
            %6 = vector.load %alloca_16[%c0] : memref<8xf64>, vector<8xf64>
            %7 = vector.reduction <add>, %6 : vector<8xf64> into f64
            %8 = vector.broadcast %7 : f64 to vector<1xf64>
            vector.store %8, %alloca[%arg13] : memref<16xf64>, vector<1xf64>
            %9 = vector.load %alloca_15[%c4] : memref<5xf64>, vector<1xf64>
            %10 = arith.addf %9, %8 : vector<1xf64>
            vector.store %10, %alloca_15[%c4] : memref<5xf64>, vector<1xf64>
          }
          scf.for %arg13 = %c0 to %c9 step %c1 {
            %4 = arith.divui %arg13, %c3 : index
            %5 = arith.remui %arg13, %c3 : index
            scf.for %arg14 = %c0 to %c4 step %c1 {
              %6 = arith.divui %arg14, %c2 : index
              %7 = arith.remui %arg14, %c2 : index
              %8 = affine.apply affine_map<(d0, d1, d2, d3) -> (d0 + d1 + (d2 + d3) * 4)>(%7, %5, %6, %4)
              %9 = vector.load %alloca[%8] : memref<16xf64>, vector<1xf64>
              %10 = vector.load %alloca_15[%arg14] : memref<5xf64>, vector<1xf64>
              %11 = arith.addf %10, %9 : vector<1xf64>
              vector.store %11, %alloca_15[%arg14] : memref<5xf64>, vector<1xf64>
            }
          }
          %2 = vector.load %alloca_15[%c4] : memref<5xf64>, vector<1xf64>
          scf.for %arg13 = %c0 to %c4 step %c1 {
            %4 = vector.load %alloca_15[%arg13] : memref<5xf64>, vector<1xf64>
            %5 = arith.cmpf oge, %2, %cst_11 : vector<1xf64>
            %6 = arith.cmpf olt, %2, %cst_10 : vector<1xf64>
            %7 = arith.andi %5, %6 : vector<1xi1>
            %8 = arith.mulf %4, %cst_9 : vector<1xf64>
            %9 = arith.cmpf oge, %8, %2 : vector<1xf64>
            %10 = arith.andi %7, %9 : vector<1xi1>
            %11 = arith.cmpf oeq, %4, %cst_7 : vector<1xf64>
            %12 = arith.select %11, %cst_6, %cst_5 : vector<1xi1>, vector<1xf32>
            %13 = arith.select %10, %cst_8, %12 : vector<1xi1>, vector<1xf32>
            %14 = affine.apply affine_map<(d0, d1) -> (d0 * 4 + d1)>(%arg1, %arg13)
            vector.store %13, %verdicts_stage[%14] : memref<?xf32>, vector<1xf32>
          }
          %3 = vector.broadcast %cst_14 : f32 to vector<1xf32>
          vector.store %3, %limits_stage[%arg1] : memref<?xf32>, vector<1xf32>
        }
        scf.for %arg13 = %c0 to %c4 step %c1 {
          %2 = arith.divui %arg13, %c2 : index
          %3 = arith.remui %arg13, %c2 : index
          %4 = affine.apply affine_map<(d0) -> (d0 * 8)>(%arg13)
          %5 = vector.load %results_stage[%4] : memref<?xf32>, vector<8xf32>
          %6 = math.absf %5 : vector<8xf32>
          %7 = arith.cmpf ole, %6, %cst_4 : vector<8xf32>
          %8 = arith.xori %7, %cst_3 : vector<8xi1>
          %9 = vector.reduction <or>, %8 : vector<8xi1> into i1
          %10 = affine.apply affine_map<(d0, d1) -> (d0 * 4 + d1)>(%arg1, %arg13)
          %11 = vector.load %verdicts_stage[%10] : memref<?xf32>, vector<1xf32>
          %12 = vector.extract %11[0] : f32 from vector<1xf32>
          %13 = arith.cmpf oeq, %12, %cst_2 : f32
          %14 = arith.ori %9, %13 : i1
          %15 = arith.cmpf oeq, %12, %cst_1 : f32
          %16 = arith.select %15, %cst_0, %5 : vector<8xf32>
          vector.store %16, %results_stage[%4] : memref<?xf32>, vector<8xf32>
          scf.if %14 {
            %23 = scf.for %arg14 = %c0 to %c1 step %c1 iter_args(%arg15 = %cst_0) -> (vector<8xf32>) {
              %24 = scf.for %in_channel = %c0 to %c32 step %c1 iter_args(%arg17 = %cst_0) -> (vector<8xf32>) {
                %26 = arith.divui %in_channel, %c32 : index
                %27 = arith.divui %arg8, %c16 : index
                %alloca = memref.alloca() alignment = 64 : memref<72xf32>
                %28 = affine.apply affine_map<(d0, d1) -> ((d0 * 2 + d1) * 8448)>(%26, %27)
                %29:3 = func.call @transform_slice_3(%c0, %in_channel, %packed, %28, %arg10, %arg8) : (index, index, memref<?xf32>, index, index, index) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>)
                %30:3 = func.call @transform_slice_3(%c1, %in_channel, %packed, %28, %arg10, %arg8) : (index, index, memref<?xf32>, index, index, index) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>)
                %31:3 = func.call @transform_slice_3(%c2, %in_channel, %packed, %28, %arg10, %arg8) : (index, index, memref<?xf32>, index, index, index) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>)
                %32:3 = func.call @transform_slice_3(%c3, %in_channel, %packed, %28, %arg10, %arg8) : (index, index, memref<?xf32>, index, index, index) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>)
                func.call @transform_line_3(%c0, %29#0, %30#0, %31#0, %32#0, %alloca) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<72xf32>) -> ()
                func.call @transform_line_3(%c1, %29#1, %30#1, %31#1, %32#1, %alloca) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<72xf32>) -> ()
                func.call @transform_line_3(%c2, %29#2, %30#2, %31#2, %32#2, %alloca) : (index, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, memref<72xf32>) -> ()
                %33 = scf.for %arg18 = %c0 to %c9 step %c1 iter_args(%arg19 = %cst_0) -> (vector<8xf32>) {
                  %36 = affine.apply affine_map<(d0) -> (d0 * 8)>(%arg18)
                  %37 = vector.load %alloca[%36] : memref<72xf32>, vector<8xf32>
                  %38 = math.absf %37 : vector<8xf32>
                  %39 = arith.cmpf ogt, %38, %arg19 : vector<8xf32>
                  %40 = arith.select %39, %38, %arg19 : vector<8xi1>, vector<8xf32>
                  scf.yield %40 : vector<8xf32>
                }
                %34 = arith.mulf %33, %cst : vector<8xf32>
                scf.for %arg18 = %c0 to %c9 step %c1 {
                  %36 = affine.apply affine_map<(d0) -> (d0 * 8)>(%arg18)
                  %37 = vector.load %alloca[%36] : memref<72xf32>, vector<8xf32>
                  %38 = math.absf %37 : vector<8xf32>
                  %39 = arith.cmpf olt, %38, %34 : vector<8xf32>
                  %40 = arith.select %39, %cst_0, %37 : vector<8xi1>, vector<8xf32>
                  vector.store %40, %alloca[%36] : memref<72xf32>, vector<8xf32>
                }
                %35 = scf.for %arg18 = %c0 to %c9 step %c1 iter_args(%arg19 = %arg17) -> (vector<8xf32>) {
                  %j_0 = arith.divui %arg18, %c3 : index
                  %j_1 = arith.remui %arg18, %c3 : index
                  %36 = affine.apply affine_map<(d0, d1, d2) -> (d0 * 2 + d1 + d2 - 1)>(%tile_0, %2, %j_0)
                  %37 = arith.cmpi ult, %36, %c16 : index
                  %38 = affine.apply affine_map<(d0, d1, d2) -> (d0 * 2 + d1 + d2 - 1)>(%tile_1, %3, %j_1)
                  %39 = arith.cmpi ult, %38, %c16 : index
                  %40 = arith.andi %37, %39 : i1
                  %41 = affine.apply affine_map<(d0, d1, d2, d3, d4, d5, d6, d7) -> (d0 + d1 * 8192 + d2 * 1024 + d3 * 512 + d4 * 512 + d5 * 64 + d6 * 32 + d7 * 32 - 544)>(%in_channel, %image, %tile_0, %2, %j_0, %tile_1, %3, %j_1)
                  %42 = arith.select %40, %41, %c0 : index
                  %43 = memref.load %input[%42] : memref<?xf32>
                  %44 = affine.apply affine_map<(d0) -> (d0 * 8)>(%arg18)
                  %45 = vector.load %alloca[%44] : memref<72xf32>, vector<8xf32>
                  %46 = vector.broadcast %43 : f32 to vector<8xf32>
                  %47 = vector.fma %46, %45, %arg19 : vector<8xf32>
                  %48 = arith.select %40, %47, %arg19 : vector<8xf32>
                  scf.yield %48 : vector<8xf32>
                }
                scf.yield %35 : vector<8xf32>
              }
              %25 = arith.addf %arg15, %24 : vector<8xf32>
              scf.yield %25 : vector<8xf32>
            }
            vector.store %23, %results_stage[%4] : memref<?xf32>, vector<8xf32>
          }
          %17 = vector.load %results_stage[%4] : memref<?xf32>, vector<8xf32>
          %18 = vector.load %bias[%arg10] : memref<?xf32>, vector<8xf32>
          %19 = arith.addf %17, %18 : vector<8xf32>
          %20 = arith.cmpf olt, %19, %cst_0 : vector<8xf32>
          %21 = arith.select %20, %cst_0, %19 : vector<8xi1>, vector<8xf32>
          %22 = affine.apply affine_map<(d0, d1, d2, d3, d4, d5) -> (d0 + d1 * 8192 + d2 * 1024 + d3 * 512 + d4 * 64 + d5 * 32)>(%arg10, %image, %tile_0, %2, %tile_1, %3)
          vector.store %21, %output[%22] : memref<?xf32>, vector<8xf32>
        }
        return
      }
      func.func private @transform_slice_3(%arg0: index, %in_channel: index, %packed: memref<?xf32>, %arg3: index, %arg4: index, %arg5: index) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>) {
        %c32 = arith.constant 32 : index
        %0 = arith.remui %in_channel, %c32 : index
        %1 = affine.apply affine_map<(d0, d1, d2, d3, d4) -> (d0 + d1 * 2112 + d2 * 16 + d3 - d4)>(%arg3, %arg0, %0, %arg4, %arg5)
        %2 = vector.load %packed[%1] : memref<?xf32>, vector<8xf32>
        %3 = affine.apply affine_map<(d0, d1, d2, d3, d4) -> (d0 + (d1 * 4 + 1) * 528 + d2 * 16 + d3 - d4)>(%arg3, %arg0, %0, %arg4, %arg5)
        %4 = vector.load %packed[%3] : memref<?xf32>, vector<8xf32>
        %5 = affine.apply affine_map<(d0, d1, d2, d3, d4) -> (d0 + (d1 * 4 + 2) * 528 + d2 * 16 + d3 - d4)>(%arg3, %arg0, %0, %arg4, %arg5)
        %6 = vector.load %packed[%5] : memref<?xf32>, vector<8xf32>
        %7 = affine.apply affine_map<(d0, d1, d2, d3, d4) -> (d0 + (d1 * 4 + 3) * 528 + d2 * 16 + d3 - d4)>(%arg3, %arg0, %0, %arg4, %arg5)
        %8 = vector.load %packed[%7] : memref<?xf32>, vector<8xf32>
        %9:3 = call @times_matrix_3(%2, %4, %6, %8) : (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>)
        return %9#0, %9#1, %9#2 : vector<8xf32>, vector<8xf32>, vector<8xf32>
      }
      func.func private @times_matrix_3(%arg0: vector<8xf32>, %arg1: vector<8xf32>, %arg2: vector<8xf32>, %arg3: vector<8xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>) {
        %cst = arith.constant dense<-1.000000e+00> : vector<8xf32>
        %0 = arith.addf %arg1, %arg2 : vector<8xf32>
        %1 = arith.subf %arg1, %arg2 : vector<8xf32>
        %2 = arith.mulf %arg0, %cst : vector<8xf32>
        %3 = arith.addf %arg0, %0 : vector<8xf32>
        return %2, %1, %3 : vector<8xf32>, vector<8xf32>, vector<8xf32>
      }
      func.func private @transform_line_3(%arg0: index, %arg1: vector<8xf32>, %arg2: vector<8xf32>, %arg3: vector<8xf32>, %arg4: vector<8xf32>, %arg5: memref<72xf32>) {
        %0:3 = call @times_matrix_3(%arg1, %arg2, %arg3, %arg4) : (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>)
        %1 = affine.apply affine_map<(d0) -> (d0 * 8)>(%arg0)
        vector.store %0#0, %arg5[%1] : memref<72xf32>, vector<8xf32>
        %2 = affine.apply affine_map<(d0) -> ((d0 + 3) * 8)>(%arg0)
        vector.store %0#1, %arg5[%2] : memref<72xf32>, vector<8xf32>
        %3 = affine.apply affine_map<(d0) -> ((d0 + 6) * 8)>(%arg0)
        vector.store %0#2, %arg5[%3] : memref<72xf32>, vector<8xf32>
        return
      }
      func.func private @store_vector(%arg0: vector<8xf32>, %arg1: index, %arg2: index, %bias: memref<?xf32>, %arg4: index, %output: memref<?xf32>, %image: index, %tile_0: index, %tile_1: index) {
        %cst = arith.constant dense<0.000000e+00> : vector<8xf32>
        %0 = vector.load %bias[%arg4] : memref<?xf32>, vector<8xf32>
        %1 = arith.addf %arg0, %0 : vector<8xf32>
        %2 = arith.cmpf olt, %1, %cst : vector<8xf32>
        %3 = arith.select %2, %cst, %1 : vector<8xi1>, vector<8xf32>
        %4 = affine.apply affine_map<(d0, d1, d2, d3, d4, d5) -> (d0 + d1 * 8192 + d2 * 1024 + d3 * 512 + d4 * 64 + d5 * 32)>(%arg4, %image, %tile_0, %arg1, %tile_1, %arg2)
        vector.store %3, %output[%4] : memref<?xf32>, vector<8xf32>
        return
      }
      func.func private @count_items(%job: index, %round: index) -> index {
        %c16 = arith.constant 16 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %c0 = arith.constant 0 : index
        %0 = arith.cmpi eq, %round, %c0 : index
        %1 = arith.select %0, %c2, %c0 : index
        %2 = arith.cmpi eq, %round, %c1 : index
        %3 = arith.select %2, %c16, %1 : index
        return %3 : index
      }
      func.func private @run_item(%job: index, %scratch: index, %round: index, %item: index) {
        %c1 = arith.constant 1 : index
        %c0 = arith.constant 0 : index
        %0 = arith.cmpi eq, %round, %c0 : index
        scf.if %0 {
          func.call @transform_filter_0(%job, %scratch, %item) : (index, index, index) -> ()
        }
        %1 = arith.cmpi eq, %round, %c1 : index
        scf.if %1 {
          func.call @winograd_1(%job, %scratch, %item) : (index, index, index) -> ()
        }
        return
      }
      func.func @keep_alive() attributes {translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>} {
        %f = constant @count_items : (index, index) -> index
        %0 = builtin.unrealized_conversion_cast %f : (index, index) -> index to !llvm.ptr
        llvm.inline_asm has_side_effects "", "r" %0 : (!llvm.ptr) -> ()
        %f_0 = constant @run_item : (index, index, index, index) -> ()
        %1 = builtin.unrealized_conversion_cast %f_0 : (index, index, index, index) -> () to !llvm.ptr
        llvm.inline_asm has_side_effects "", "r" %1 : (!llvm.ptr) -> ()
        return
      }
      func.func private @load_word(index) -> index
    }
  }
  module @schedule attributes {transform.with_named_sequence} {
    transform.named_sequence @__transform_main(%arg0: !transform.any_op {transform.readonly}) {
      %0 = transform.structured.match ops{["func.func"]} attributes {sym_name = "winograd_1"} in %arg0 : (!transform.any_op) -> !transform.any_op
      %1 = transform.structured.match ops{["scf.forall"]} in %0 : (!transform.any_op) -> !transform.any_op
      %2 = transform.structured.match ops{["linalg.fill"]} in %0 : (!transform.any_op) -> !transform.any_op
      %tiled_op, %forall_op = transform.structured.tile_using_forall %2 tile_sizes [1, 1] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
      %3 = transform.structured.match ops{["linalg.generic"]} in %0 : (!transform.any_op) -> !transform.any_op
      %tiled_op_0, %forall_op_1 = transform.structured.tile_using_forall %3 tile_sizes [1, 1] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
      %tiled_linalg_op, %loops = transform.structured.tile_using_for %tiled_op_0 tile_sizes [0, 0, 0, 0, 0, 1] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
      transform.structured.vectorize %tiled_op vector_sizes [1, 1, 4, 2, 8] : !transform.any_op
      transform.structured.vectorize %tiled_linalg_op vector_sizes [1, 1, 4, 2, 8, 1] : !transform.any_op
      transform.include @form_contraction failures(propagate) (%0) : (!transform.any_op) -> ()
      %4 = transform.structured.match ops{["vector.contract"]} in %0 : (!transform.any_op) -> !transform.any_op
      transform.annotate %4 "convgen.registers" : !transform.any_op
      %5 = transform.loop.fuse_sibling %forall_op into %forall_op_1 : (!transform.any_op, !transform.any_op) -> !transform.any_op
      %6 = transform.loop.fuse_sibling %5 into %1 : (!transform.any_op, !transform.any_op) -> !transform.any_op
      transform.include @hoist_accumulators failures(propagate) (%0) : (!transform.any_op) -> ()
      %7 = transform.structured.match ops{["func.func"]} attributes {sym_name = "winograd_1"} in %arg0 : (!transform.any_op) -> !transform.any_op
      transform.include @serialize_tiles failures(propagate) (%7) : (!transform.any_op) -> ()
      transform.yield 
    }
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
  }
}