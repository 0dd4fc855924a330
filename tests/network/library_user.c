// Uses two libraries at once: a network with a dynamic height, and one that looks up indices.
// It reads x from standard input, and writes the first network's outputs to standard output.

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "block.h"
#include "lookup.h"

static size_t floats(const convgen_tensor *x) {
  size_t count = 1;
  for (int axis = 0; axis < x->rank; axis++) count *= x->shape[axis];
  return count;
}

static void look_up(lookup *table) {
  int64_t indices[] = {3, 0, 3};
  convgen_tensor in = {indices, 1, {3}}, out;
  assert(lookup_run(table, &in, &out) == CONVGEN_OK);
  assert(out.rank == 1 && out.shape[0] == 2 && ((float *)out.data)[1] == 30);
  indices[1] = 4;
  int status = lookup_run(table, &in, &out);
  assert(status > CONVGEN_WRONG_CPU && strstr(lookup_error(status), "found"));
}

int main(int argc, char **argv) {
  block *model;
  lookup *table;
  int status = block_open(&model, 2);
  if (status) return fputs(block_error(status), stderr), 10 + status;
  assert(lookup_open(&table, 0) == CONVGEN_OK);

  convgen_tensor x = {NULL, 4, {2, 3, atoi(argv[1]), 7}}, wrong, y[block_outputs];
  x.data = malloc(floats(&x) * sizeof(float));
  assert(fread(x.data, sizeof(float), floats(&x), stdin) == floats(&x));

  wrong = x, wrong.shape[3] = 8;
  assert(block_run(model, &wrong, y) == CONVGEN_BAD_SHAPE);
  wrong = x, wrong.shape[2] = -1;
  assert(block_run(model, &wrong, y) == CONVGEN_BAD_SHAPE);
  wrong = x, wrong.rank = 3;
  assert(block_run(model, &wrong, y) == CONVGEN_BAD_SHAPE);
  assert(block_run(model, NULL, y) == CONVGEN_BAD_ARGUMENT);
  if (argc > 2) {
    struct rlimit limit = {1 << 28, 1 << 28};
    assert(setrlimit(RLIMIT_AS, &limit) == 0);
    wrong = x, wrong.shape[2] = 1 << 20;
    assert(block_run(model, &wrong, y) == CONVGEN_OUT_OF_MEMORY);
  }
  for (int round = 0; round < 3; round++) {
    look_up(table);
    assert(block_run(model, &x, y) == CONVGEN_OK);
  }
  for (int i = 0; i < block_outputs; i++) fwrite(y[i].data, sizeof(float), floats(&y[i]), stdout);
  block_close(model), lookup_close(table), free(x.data);
}
