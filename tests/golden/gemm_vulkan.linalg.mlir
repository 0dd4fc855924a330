#map = affine_map<(d0, d1, d2, d3, d4, d5) -> (d0, d1, d2, d3, d4, d5)>
#map1 = affine_map<(d0, d1, d2, d3, d4, d5, d6, d7, d8) -> (d2, d5, d0, d3, d7, d6)>
#map2 = affine_map<(d0, d1, d2, d3, d4, d5, d6, d7, d8) -> (d2, d3, d4, d1, d6, d8)>
#map3 = affine_map<(d0, d1, d2, d3, d4, d5, d6, d7, d8) -> (d0, d1, d5, d7, d4, d8)>
#map4 = affine_map<(d0, d1, d2, d3, d4, d5) -> (d2, d0, d3, d4, d1, d5)>
#pipeline_layout = #hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>]>
#translation = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline workgroup_size = [64, 1, 1]>
module {
  hal.executable.source private @implicit_gemm_0 {
    hal.executable.export public @implicit_gemm_0 ordinal(0) layout(#pipeline_layout) count(%arg0: !hal.device) -> (index, index, index) {
      %c1 = arith.constant 1 : index
      %c1_0 = arith.constant 1 : index
      %c1_1 = arith.constant 1 : index
      hal.return %c1, %c1_0, %c1_1 : index, index, index
    }
    builtin.module {
      func.func @implicit_gemm_0() attributes {translation_info = #translation} {
        %c0 = arith.constant 0 : index
        %0 = hal.interface.binding.subspan layout(#pipeline_layout) binding(0) alignment(16) offset(%c0) flags(ReadOnly) : memref<64xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
        %c0_0 = arith.constant 0 : index
        %1 = hal.interface.binding.subspan layout(#pipeline_layout) binding(1) alignment(16) offset(%c0_0) flags(ReadOnly) : memref<64xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
        %c0_1 = arith.constant 0 : index
        %2 = hal.interface.binding.subspan layout(#pipeline_layout) binding(2) alignment(16) offset(%c0_1) : memref<64xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
        %alloc = memref.alloc() : memref<4096xi8, #gpu.address_space<workgroup>>
        %thread_id_x = gpu.thread_id x
        %3 = arith.index_castui %thread_id_x : index to i32
        scf.forall (%arg0, %arg1, %arg2) in (1, 1, 1) {
          %alloca = memref.alloca() {role = "iterator"} : memref<1xi32>
          %c0_i32 = arith.constant 0 : i32
          %c0_2 = arith.constant 0 : index
          memref.store %c0_i32, %alloca[%c0_2] : memref<1xi32>
          %alloca_3 = memref.alloca() {role = "iterator"} : memref<1xi32>
          %c0_i32_4 = arith.constant 0 : i32
          %c0_5 = arith.constant 0 : index
          memref.store %c0_i32_4, %alloca_3[%c0_5] : memref<1xi32>
          %alloca_6 = memref.alloca() {role = "iterator"} : memref<1xi32>
          %c0_i32_7 = arith.constant 0 : i32
          %c0_8 = arith.constant 0 : index
          memref.store %c0_i32_7, %alloca_6[%c0_8] : memref<1xi32>
          %alloca_9 = memref.alloca() {role = "sums"} : memref<8x8x1x4x1x4xf32>
          %cst = arith.constant 0.000000e+00 : f32
          linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel", "parallel"]} outs(%alloca_9 : memref<8x8x1x4x1x4xf32>) attrs =  {role = "move"} {
          ^bb0(%out: f32):
            linalg.yield %cst : f32
          }
          %c0_10 = arith.constant 0 : index
          %4 = memref.load %alloca[%c0_10] : memref<1xi32>
          %c1_i32 = arith.constant 1 : i32
          %5 = arith.addi %4, %c1_i32 : i32
          %c0_11 = arith.constant 0 : index
          memref.store %5, %alloca[%c0_11] : memref<1xi32>
          %c4_i32 = arith.constant 4 : i32
          %6 = arith.muli %3, %c4_i32 : i32
          %c4_i32_12 = arith.constant 4 : i32
          %7 = arith.divui %6, %c4_i32_12 : i32
          %c4_i32_13 = arith.constant 4 : i32
          %8 = arith.remui %6, %c4_i32_13 : i32
          %c4_i32_14 = arith.constant 4 : i32
          %9 = arith.divui %7, %c4_i32_14 : i32
          %c4_i32_15 = arith.constant 4 : i32
          %10 = arith.remui %7, %c4_i32_15 : i32
          %c2_i32 = arith.constant 2 : i32
          %11 = arith.divui %9, %c2_i32 : i32
          %c2_i32_16 = arith.constant 2 : i32
          %12 = arith.remui %9, %c2_i32_16 : i32
          %c8_i32 = arith.constant 8 : i32
          %13 = arith.divui %11, %c8_i32 : i32
          %c8_i32_17 = arith.constant 8 : i32
          %14 = arith.remui %11, %c8_i32_17 : i32
          %c4_i32_18 = arith.constant 4 : i32
          %15 = arith.muli %14, %c4_i32_18 : i32
          %16 = arith.addi %10, %15 : i32
          %c4_i32_19 = arith.constant 4 : i32
          %17 = arith.muli %12, %c4_i32_19 : i32
          %18 = arith.addi %8, %17 : i32
          %c8_i32_20 = arith.constant 8 : i32
          %19 = arith.muli %13, %c8_i32_20 : i32
          %20 = arith.addi %18, %19 : i32
          %c8_i32_21 = arith.constant 8 : i32
          %21 = arith.addi %20, %c8_i32_21 : i32
          %c16_i32 = arith.constant 16 : i32
          %22 = arith.cmpi slt, %16, %c16_i32 : i32
          %c16_i32_22 = arith.constant 16 : i32
          %23 = arith.muli %16, %c16_i32_22 : i32
          %24 = arith.addi %20, %23 : i32
          %c4_i32_23 = arith.constant 4 : i32
          %25 = arith.divui %24, %c4_i32_23 : i32
          %26 = scf.if %22 -> (vector<4xf32>) {
            %97 = arith.index_castui %25 : i32 to index
            %98 = memref.load %0[%97] : memref<64xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
            scf.yield %98 : vector<4xf32>
          } else {
            %cst_76 = arith.constant dense<0.000000e+00> : vector<4xf32>
            scf.yield %cst_76 : vector<4xf32>
          }
          %c16_i32_24 = arith.constant 16 : i32
          %27 = arith.cmpi slt, %16, %c16_i32_24 : i32
          %c16_i32_25 = arith.constant 16 : i32
          %28 = arith.muli %16, %c16_i32_25 : i32
          %29 = arith.addi %21, %28 : i32
          %c4_i32_26 = arith.constant 4 : i32
          %30 = arith.divui %29, %c4_i32_26 : i32
          %31 = scf.if %27 -> (vector<4xf32>) {
            %97 = arith.index_castui %30 : i32 to index
            %98 = memref.load %0[%97] : memref<64xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
            scf.yield %98 : vector<4xf32>
          } else {
            %cst_76 = arith.constant dense<0.000000e+00> : vector<4xf32>
            scf.yield %cst_76 : vector<4xf32>
          }
          %c0_27 = arith.constant 0 : index
          %view = memref.view %alloc[%c0_27][] {stage = "lhs"} : memref<4096xi8, #gpu.address_space<workgroup>> to memref<128x4xf32, #gpu.address_space<workgroup>>
          %32 = vector.extract %26[0] : f32 from vector<4xf32>
          %33 = vector.extract %26[1] : f32 from vector<4xf32>
          %34 = vector.extract %26[2] : f32 from vector<4xf32>
          %35 = vector.extract %26[3] : f32 from vector<4xf32>
          %36 = arith.index_castui %3 : i32 to index
          %37 = vector.from_elements %32, %33, %34, %35 : vector<4xf32>
          %c0_28 = arith.constant 0 : index
          vector.store %37, %view[%36, %c0_28] : memref<128x4xf32, #gpu.address_space<workgroup>>, vector<4xf32>
          %38 = vector.extract %31[0] : f32 from vector<4xf32>
          %39 = vector.extract %31[1] : f32 from vector<4xf32>
          %40 = vector.extract %31[2] : f32 from vector<4xf32>
          %41 = vector.extract %31[3] : f32 from vector<4xf32>
          %42 = arith.index_castui %3 : i32 to index
          %c64 = arith.constant 64 : index
          %43 = arith.addi %42, %c64 : index
          %44 = vector.from_elements %38, %39, %40, %41 : vector<4xf32>
          %c0_29 = arith.constant 0 : index
          vector.store %44, %view[%43, %c0_29] : memref<128x4xf32, #gpu.address_space<workgroup>>, vector<4xf32>
          %c4_i32_30 = arith.constant 4 : i32
          %45 = arith.muli %3, %c4_i32_30 : i32
          %c4_i32_31 = arith.constant 4 : i32
          %46 = arith.divui %45, %c4_i32_31 : i32
          %c4_i32_32 = arith.constant 4 : i32
          %47 = arith.remui %45, %c4_i32_32 : i32
          %c4_i32_33 = arith.constant 4 : i32
          %48 = arith.divui %46, %c4_i32_33 : i32
          %c4_i32_34 = arith.constant 4 : i32
          %49 = arith.remui %46, %c4_i32_34 : i32
          %c8_i32_35 = arith.constant 8 : i32
          %50 = arith.divui %48, %c8_i32_35 : i32
          %c8_i32_36 = arith.constant 8 : i32
          %51 = arith.remui %48, %c8_i32_36 : i32
          %c2_i32_37 = arith.constant 2 : i32
          %52 = arith.divui %50, %c2_i32_37 : i32
          %c2_i32_38 = arith.constant 2 : i32
          %53 = arith.remui %50, %c2_i32_38 : i32
          %c4_i32_39 = arith.constant 4 : i32
          %54 = arith.muli %53, %c4_i32_39 : i32
          %55 = arith.addi %49, %54 : i32
          %c8_i32_40 = arith.constant 8 : i32
          %56 = arith.muli %52, %c8_i32_40 : i32
          %57 = arith.addi %55, %56 : i32
          %c4_i32_41 = arith.constant 4 : i32
          %58 = arith.muli %51, %c4_i32_41 : i32
          %59 = arith.addi %47, %58 : i32
          %c8_i32_42 = arith.constant 8 : i32
          %60 = arith.addi %57, %c8_i32_42 : i32
          %c16_i32_43 = arith.constant 16 : i32
          %61 = arith.cmpi slt, %59, %c16_i32_43 : i32
          %c16_i32_44 = arith.constant 16 : i32
          %62 = arith.muli %57, %c16_i32_44 : i32
          %63 = arith.addi %59, %62 : i32
          %c4_i32_45 = arith.constant 4 : i32
          %64 = arith.divui %63, %c4_i32_45 : i32
          %65 = scf.if %61 -> (vector<4xf32>) {
            %97 = arith.index_castui %64 : i32 to index
            %98 = memref.load %1[%97] : memref<64xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
            scf.yield %98 : vector<4xf32>
          } else {
            %cst_76 = arith.constant dense<0.000000e+00> : vector<4xf32>
            scf.yield %cst_76 : vector<4xf32>
          }
          %c16_i32_46 = arith.constant 16 : i32
          %66 = arith.cmpi slt, %59, %c16_i32_46 : i32
          %c16_i32_47 = arith.constant 16 : i32
          %67 = arith.muli %60, %c16_i32_47 : i32
          %68 = arith.addi %59, %67 : i32
          %c4_i32_48 = arith.constant 4 : i32
          %69 = arith.divui %68, %c4_i32_48 : i32
          %70 = scf.if %66 -> (vector<4xf32>) {
            %97 = arith.index_castui %69 : i32 to index
            %98 = memref.load %1[%97] : memref<64xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
            scf.yield %98 : vector<4xf32>
          } else {
            %cst_76 = arith.constant dense<0.000000e+00> : vector<4xf32>
            scf.yield %cst_76 : vector<4xf32>
          }
          %c2048 = arith.constant 2048 : index
          %view_49 = memref.view %alloc[%c2048][] {stage = "rhs"} : memref<4096xi8, #gpu.address_space<workgroup>> to memref<128x4xf32, #gpu.address_space<workgroup>>
          %71 = vector.extract %65[0] : f32 from vector<4xf32>
          %72 = vector.extract %65[1] : f32 from vector<4xf32>
          %73 = vector.extract %65[2] : f32 from vector<4xf32>
          %74 = vector.extract %65[3] : f32 from vector<4xf32>
          %75 = arith.index_castui %3 : i32 to index
          %76 = vector.from_elements %71, %72, %73, %74 : vector<4xf32>
          %c0_50 = arith.constant 0 : index
          vector.store %76, %view_49[%75, %c0_50] : memref<128x4xf32, #gpu.address_space<workgroup>>, vector<4xf32>
          %77 = vector.extract %70[0] : f32 from vector<4xf32>
          %78 = vector.extract %70[1] : f32 from vector<4xf32>
          %79 = vector.extract %70[2] : f32 from vector<4xf32>
          %80 = vector.extract %70[3] : f32 from vector<4xf32>
          %81 = arith.index_castui %3 : i32 to index
          %c64_51 = arith.constant 64 : index
          %82 = arith.addi %81, %c64_51 : index
          %83 = vector.from_elements %77, %78, %79, %80 : vector<4xf32>
          %c0_52 = arith.constant 0 : index
          vector.store %83, %view_49[%82, %c0_52] : memref<128x4xf32, #gpu.address_space<workgroup>>, vector<4xf32>
          gpu.barrier
          %c0_53 = arith.constant 0 : index
          %84 = memref.load %alloca_3[%c0_53] : memref<1xi32>
          %c1_i32_54 = arith.constant 1 : i32
          %85 = arith.addi %84, %c1_i32_54 : i32
          %c0_55 = arith.constant 0 : index
          memref.store %85, %alloca_3[%c0_55] : memref<1xi32>
          %c0_56 = arith.constant 0 : index
          %view_57 = memref.view %alloc[%c0_56][] {panel = 4 : i64, stage = "lhs"} : memref<4096xi8, #gpu.address_space<workgroup>> to memref<2x1x8x2x4x4xf32, #gpu.address_space<workgroup>>
          %c2048_58 = arith.constant 2048 : index
          %view_59 = memref.view %alloc[%c2048_58][] {panel = 4 : i64, stage = "rhs"} : memref<4096xi8, #gpu.address_space<workgroup>> to memref<2x2x1x8x4x4xf32, #gpu.address_space<workgroup>>
          linalg.generic {indexing_maps = [#map1, #map2, #map3], iterator_types = ["parallel", "parallel", "reduction", "reduction", "parallel", "parallel", "reduction", "parallel", "parallel"]} ins(%view_57, %view_59 : memref<2x1x8x2x4x4xf32, #gpu.address_space<workgroup>>, memref<2x2x1x8x4x4xf32, #gpu.address_space<workgroup>>) outs(%alloca_9 : memref<8x8x1x4x1x4xf32>) attrs =  {role = "multiply"} {
          ^bb0(%in: f32, %in_76: f32, %out: f32):
            %97 = math.fma %in, %in_76, %out : f32
            linalg.yield %97 : f32
          }
          gpu.barrier
          %c0_60 = arith.constant 0 : index
          %view_61 = memref.view %alloc[%c0_60][] {stage = "out"} : memref<4096xi8, #gpu.address_space<workgroup>> to memref<256x4xf32, #gpu.address_space<workgroup>>
          gpu.barrier
          %subview = memref.subview %alloca_9[0, 0, 0, 0, 0, 0] [8, 8, 1, 4, 1, 4] [1, 1, 1, 1, 1, 1] : memref<8x8x1x4x1x4xf32> to memref<8x8x1x4x1x4xf32, strided<[128, 16, 16, 4, 4, 1]>>
          %c0_62 = arith.constant 0 : index
          %view_63 = memref.view %alloc[%c0_62][] {stage = "out"} : memref<4096xi8, #gpu.address_space<workgroup>> to memref<1x8x4x1x8x4xf32, #gpu.address_space<workgroup>>
          linalg.generic {indexing_maps = [#map, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%subview : memref<8x8x1x4x1x4xf32, strided<[128, 16, 16, 4, 4, 1]>>) outs(%view_63 : memref<1x8x4x1x8x4xf32, #gpu.address_space<workgroup>>) attrs =  {role = "move"} {
          ^bb0(%in: f32, %out: f32):
            linalg.yield %in : f32
          }
          gpu.barrier
          %c0_i32_64 = arith.constant 0 : i32
          %c4_i32_65 = arith.constant 4 : i32
          %86 = arith.muli %3, %c4_i32_65 : i32
          %c4_i32_66 = arith.constant 4 : i32
          %87 = arith.divui %86, %c4_i32_66 : i32
          %c4_i32_67 = arith.constant 4 : i32
          %88 = arith.remui %86, %c4_i32_67 : i32
          %c8_i32_68 = arith.constant 8 : i32
          %89 = arith.divui %87, %c8_i32_68 : i32
          %c8_i32_69 = arith.constant 8 : i32
          %90 = arith.remui %87, %c8_i32_69 : i32
          %c4_i32_70 = arith.constant 4 : i32
          %91 = arith.divui %89, %c4_i32_70 : i32
          %c4_i32_71 = arith.constant 4 : i32
          %92 = arith.remui %89, %c4_i32_71 : i32
          %c4_i32_72 = arith.constant 4 : i32
          %93 = arith.muli %91, %c4_i32_72 : i32
          %94 = arith.addi %92, %93 : i32
          %c4_i32_73 = arith.constant 4 : i32
          %95 = arith.muli %90, %c4_i32_73 : i32
          %96 = arith.addi %88, %95 : i32
          %c4_i32_74 = arith.constant 4 : i32
          %c1_i32_75 = arith.constant 1 : i32
          scf.for %arg3 = %c0_i32_64 to %c4_i32_74 step %c1_i32_75  : i32 {
            %c64_i32 = arith.constant 64 : i32
            %97 = arith.muli %arg3, %c64_i32 : i32
            %c4_i32_76 = arith.constant 4 : i32
            %98 = arith.muli %97, %c4_i32_76 : i32
            %c4_i32_77 = arith.constant 4 : i32
            %99 = arith.divui %98, %c4_i32_77 : i32
            %c4_i32_78 = arith.constant 4 : i32
            %100 = arith.remui %98, %c4_i32_78 : i32
            %c8_i32_79 = arith.constant 8 : i32
            %101 = arith.divui %99, %c8_i32_79 : i32
            %c8_i32_80 = arith.constant 8 : i32
            %102 = arith.remui %99, %c8_i32_80 : i32
            %c4_i32_81 = arith.constant 4 : i32
            %103 = arith.divui %101, %c4_i32_81 : i32
            %c4_i32_82 = arith.constant 4 : i32
            %104 = arith.remui %101, %c4_i32_82 : i32
            %c4_i32_83 = arith.constant 4 : i32
            %105 = arith.muli %103, %c4_i32_83 : i32
            %106 = arith.addi %104, %105 : i32
            %c4_i32_84 = arith.constant 4 : i32
            %107 = arith.muli %102, %c4_i32_84 : i32
            %108 = arith.addi %100, %107 : i32
            %109 = arith.addi %94, %106 : i32
            %110 = arith.addi %96, %108 : i32
            %111 = arith.index_castui %3 : i32 to index
            %112 = arith.index_castui %97 : i32 to index
            %113 = arith.addi %111, %112 : index
            %c0_85 = arith.constant 0 : index
            %114 = vector.load %view_61[%113, %c0_85] : memref<256x4xf32, #gpu.address_space<workgroup>>, vector<4xf32>
            %115 = vector.extract %114[0] : f32 from vector<4xf32>
            %116 = vector.extract %114[1] : f32 from vector<4xf32>
            %117 = vector.extract %114[2] : f32 from vector<4xf32>
            %118 = vector.extract %114[3] : f32 from vector<4xf32>
            %c16_i32_86 = arith.constant 16 : i32
            %119 = arith.cmpi slt, %109, %c16_i32_86 : i32
            %c16_i32_87 = arith.constant 16 : i32
            %120 = arith.cmpi slt, %110, %c16_i32_87 : i32
            %121 = arith.andi %119, %120 : i1
            %c16_i32_88 = arith.constant 16 : i32
            %122 = arith.muli %109, %c16_i32_88 : i32
            %123 = arith.addi %110, %122 : i32
            %c4_i32_89 = arith.constant 4 : i32
            %124 = arith.divui %123, %c4_i32_89 : i32
            scf.if %121 {
              %125 = vector.from_elements %115, %116, %117, %118 : vector<4xf32>
              %126 = arith.index_castui %124 : i32 to index
              memref.store %125, %2[%126] : memref<64xvector<4xf32>, #hal.descriptor_type<storage_buffer>>
            }
          }
        } {mapping = [#gpu.block<x>, #gpu.block<y>, #gpu.block<z>]}
        return
      }
    }
  }
  util.func public @main(%arg0: !hal.buffer_view, %arg1: !hal.buffer_view) -> !hal.buffer_view attributes {iree.reflection = {convgen = "{\22problem\22: {\22kind\22: \22gemm\22, \22m\22: 16, \22n\22: 16, \22k\22: 16, \22batch\22: null, \22a_layout\22: \22row\22, \22b_layout\22: \22row\22, \22c_layout\22: \22row\22, \22dtype\22: \22f32\22, \22accumulator\22: \22f32\22, \22out_dtype\22: \22f32\22, \22epilogue\22: {\22alpha\22: 1.0, \22beta\22: 0.0, \22scale\22: false, \22bias\22: false, \22activation\22: null, \22output_zero_point\22: 0}, \22input_zero_point\22: 0, \22precision\22: \22full\22, \22strict\22: false}, \22blueprint\22: {\22version\22: 1, \22method\22: \22implicit_gemm\22, \22algorithm\22: \22simple_sync_cyclic\22, \22tile_kind\22: \22register\22, \22tile\22: [4, 4, 4], \22partition\22: [1, 1, 4], \22stage\22: [8, 8, 1], \22swizzle\22: \22b128\22, \22depth\22: 1, \22prefetch\22: false, \22fillers\22: 0, \22partition_buffering\22: \22single\22, \22split_k\22: 1, \22persistent\22: false}, \22target\22: {\22name\22: \22vulkan\22, \22shared_memory\22: 32768, \22max_threads\22: 256, \22subgroup_size\22: null, \22features\22: [], \22caches\22: null}, \22launch\22: {\22buffer_bytes\22: {\22a\22: 1024, \22b\22: 1024, \22c\22: 1024}}}"}} {
    %0 = hal.tensor.import %arg0 "a" : !hal.buffer_view -> tensor<16x16xf32>
    %1 = hal.tensor.import %arg1 "b" : !hal.buffer_view -> tensor<16x16xf32>
    %2 = flow.dispatch @implicit_gemm_0::@implicit_gemm_0(%0, %1) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
    %3 = hal.tensor.export %2 : tensor<16x16xf32> -> !hal.buffer_view
    util.return %3 : !hal.buffer_view
  }
  util.func public @convgen_into_v1(%arg0: !hal.buffer_view, %arg1: !hal.buffer_view, %arg2: !hal.buffer_view) -> !hal.buffer_view {
    %0 = hal.tensor.import %arg0 "a" : !hal.buffer_view -> tensor<16x16xf32>
    %1 = hal.tensor.import %arg1 "b" : !hal.buffer_view -> tensor<16x16xf32>
    %2 = hal.tensor.import %arg2 "out" : !hal.buffer_view -> tensor<16x16xf32>
    %3 = flow.dispatch @implicit_gemm_0::@implicit_gemm_0(%0, %1) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
    %4 = hal.tensor.alias %3 : tensor<16x16xf32> to %arg2 : !hal.buffer_view
    %5 = hal.tensor.export %4 : tensor<16x16xf32> -> !hal.buffer_view
    util.return %5 : !hal.buffer_view
  }
}
