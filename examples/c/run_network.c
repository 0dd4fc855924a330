// Runs a network that has one f32 input, with the C API of IREE 3.14.0 and no convgen.
//
//   run_network MODEL.vmfb INPUT OUTPUT LENGTH...
//
// INPUT holds the input's raw elements, and each LENGTH is one of its axes. The raw elements of the
// first output are written to OUTPUT.

#include <stdio.h>
#include <stdlib.h>

#include "iree/runtime/api.h"

enum { FIRST_LENGTH = 4, MAX_RANK = 8 };

static void require(int holds, const char* failure) {
  if (!holds) {
    fprintf(stderr, "%s\n", failure);
    exit(EXIT_FAILURE);
  }
}

static void check(iree_status_t status) {
  if (!iree_status_is_ok(status)) {
    iree_status_fprint(stderr, status);
    exit(EXIT_FAILURE);
  }
}

static iree_runtime_session_t* open_network(const char* path) {
  iree_runtime_instance_options_t options;
  iree_runtime_instance_options_initialize(&options);
  iree_runtime_instance_options_use_all_available_drivers(&options);
  iree_runtime_instance_t* instance = NULL;
  check(iree_runtime_instance_create(&options, iree_allocator_system(), &instance));

  iree_hal_device_t* device = NULL;
  check(iree_runtime_instance_try_create_default_device(instance, IREE_SV("local-task"), &device));

  iree_runtime_session_options_t settings;
  iree_runtime_session_options_initialize(&settings);
  iree_runtime_session_t* session = NULL;
  check(iree_runtime_session_create_with_device(instance, &settings, device,
                                                iree_allocator_system(), &session));
  check(iree_runtime_session_append_bytecode_module_from_file(session, path));

  // The session keeps both alive.
  iree_hal_device_release(device);
  iree_runtime_instance_release(instance);
  return session;
}

static iree_hal_buffer_view_t* read_input(iree_runtime_session_t* session, const char* path,
                                          int rank, char** lengths) {
  iree_hal_dim_t shape[MAX_RANK];
  size_t bytes = sizeof(float);
  for (int axis = 0; axis < rank; ++axis) {
    shape[axis] = strtoull(lengths[axis], NULL, 10);
    bytes *= shape[axis];
  }
  void* elements = malloc(bytes);
  FILE* file = fopen(path, "rb");
  require(elements && file && fread(elements, 1, bytes, file) == bytes, "Cannot read the input.");
  fclose(file);

  iree_hal_buffer_params_t placement = {.type = IREE_HAL_MEMORY_TYPE_DEVICE_LOCAL,
                                        .usage = IREE_HAL_BUFFER_USAGE_DEFAULT};
  iree_hal_buffer_view_t* input = NULL;
  check(iree_hal_buffer_view_allocate_buffer_copy(
      iree_runtime_session_device(session), iree_runtime_session_device_allocator(session), rank,
      shape, IREE_HAL_ELEMENT_TYPE_FLOAT_32, IREE_HAL_ENCODING_TYPE_DENSE_ROW_MAJOR, placement,
      iree_make_const_byte_span(elements, bytes), &input));
  free(elements);
  return input;
}

static void write_output(iree_hal_buffer_view_t* output, const char* path) {
  size_t bytes = iree_hal_buffer_view_byte_length(output);
  void* elements = malloc(bytes);
  FILE* file = fopen(path, "wb");
  require(elements && file, "Cannot write the output.");
  check(iree_hal_buffer_map_read(iree_hal_buffer_view_buffer(output), 0, elements, bytes));
  require(fwrite(elements, 1, bytes, file) == bytes && !fclose(file), "Cannot write the output.");
  free(elements);
}

int main(int count, char** arguments) {
  int rank = count - FIRST_LENGTH;
  require(rank >= 0 && rank <= MAX_RANK, "usage: run_network MODEL.vmfb INPUT OUTPUT LENGTH...");
  iree_runtime_session_t* session = open_network(arguments[1]);
  iree_hal_buffer_view_t* input = read_input(session, arguments[2], rank, arguments + FIRST_LENGTH);

  iree_runtime_call_t call;
  iree_hal_buffer_view_t* output = NULL;
  check(iree_runtime_call_initialize_by_name(session, IREE_SV("module.main"), &call));
  check(iree_runtime_call_inputs_push_back_buffer_view(&call, input));
  check(iree_runtime_call_invoke(&call, 0));
  check(iree_runtime_call_outputs_pop_front_buffer_view(&call, &output));
  write_output(output, arguments[3]);

  iree_hal_buffer_view_release(output);
  iree_hal_buffer_view_release(input);
  iree_runtime_call_deinitialize(&call);
  iree_runtime_session_release(session);
  return EXIT_SUCCESS;
}
