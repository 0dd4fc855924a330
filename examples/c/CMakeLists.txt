# cmake -S examples/c -B build -DIREE_SOURCE_DIR=path/to/iree && cmake --build build
cmake_minimum_required(VERSION 3.26)
project(run_network C CXX)

set(IREE_SOURCE_DIR "" CACHE PATH "A checkout of IREE v3.14.0, with the submodules of its runtime")

# Only the runtime is built, with the driver and the loader that a CPU's artifact needs.
set(IREE_BUILD_BENCHMARKS OFF)
set(IREE_BUILD_COMPILER OFF)
set(IREE_BUILD_SAMPLES OFF)
set(IREE_BUILD_TESTS OFF)
set(IREE_ENABLE_LIBBACKTRACE OFF)
set(IREE_ERROR_ON_MISSING_SUBMODULES OFF)
set(IREE_HAL_DRIVER_DEFAULTS OFF)
set(IREE_HAL_DRIVER_LOCAL_TASK ON)
add_subdirectory("${IREE_SOURCE_DIR}" iree EXCLUDE_FROM_ALL)

add_executable(run_network run_network.c)
target_link_libraries(run_network PRIVATE iree_runtime_runtime)
