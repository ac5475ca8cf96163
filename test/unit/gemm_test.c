/* The CPU's matrix product, in each set of instructions that this processor has. */
#include "kernels/cpu/gemm_kernels.h"
#include "kernels/cpu/multiply.h"
#include "support/random.h"
#include "support/unit.h"

#include <gir/run.h>

/* Small integers, whose sums are exact in any order. */
static gir_tensor drawn(gir_dtype dtype, int64_t rows, int64_t columns, uint64_t key) {
  void *data = malloc((size_t)(rows * columns * gir_dtype_size(dtype)));
  for (size_t i = 0; i < (size_t)(rows * columns); i++)
    gir_store_float(dtype, data, i, (double)(gir_random_bits(key, i) % 9) - 4);
  return gir_matrix(data, dtype, rows, columns);
}

static double element(const gir_tensor *m, int64_t row, int64_t column) {
  return gir_load_float(m->dtype, m->data, (size_t)(row * m->steps[0] + column * m->steps[1]));
}

static gir_product drawn_product(gir_dtype dtype, int64_t m, int64_t n, int64_t k, bool turns_b) {
  return (gir_product){drawn(dtype, m, n, 1), drawn(dtype, m, k, 2),
                       turns_b ? gir_transposed(drawn(dtype, n, k, 3)) : drawn(dtype, k, n, 3),
                       drawn(dtype, m, n, 1)};
}

static int count_wrong_and_free(gir_product *p) {
  int wrong = 0;
  for (int64_t i = 0; i < p->c.dims[0]; i++) {
    for (int64_t j = 0; j < p->c.dims[1]; j++) {
      double sum = element(&p->addend, i, j);
      for (int64_t k = 0; k < p->b.dims[0]; k++)
        sum += element(&p->a, i, k) * element(&p->b, k, j);
      wrong += sum != element(&p->c, i, j);
    }
  }
  free(p->a.data), free(p->b.data), free(p->c.data), free(p->addend.data);
  return wrong;
}

static int count_wrong_in_tile(const gir_gemm_kernels *kernels, gir_product p) {
  const int64_t rows = p.c.dims[0], columns = p.c.dims[1], depth = p.b.dims[0];
  char *panel = malloc((size_t)(depth * kernels->columns * gir_dtype_size(p.c.dtype)));
  kernels->pack(panel, depth, &p.b);
  kernels->multiply(&(gir_gemm_tile){p.a.data, panel, p.addend.data, panel, p.c.data, depth,
                                     columns, 1, columns, rows, columns, depth});
  free(panel);
  return count_wrong_and_free(&p);
}

static void tiles_of_every_width_are_right(void) {
  enum { DEPTH = 37 };
  const gir_dtype dtypes[] = {GIR_F32, GIR_F64};
  for (int bytes = 16; bytes <= GIR_WIDEST_VECTOR; bytes *= 2) {
    for (size_t form = 0; form < 4; form++) {
      const gir_dtype dtype = dtypes[form / 2];
      const gir_gemm_kernels *kernels = gir_gemm_kernels_for(dtype, bytes);
      CU_ASSERT(GIR_GEMM_COLUMNS % kernels->columns == 0);
      int wrong = 0;
      for (int64_t n = 1; n <= kernels->columns; n++) {
        for (int64_t m = kernels->rows - 1; m <= kernels->rows; m++)
          wrong += count_wrong_in_tile(kernels, drawn_product(dtype, m, n, DEPTH, form % 2));
        gir_product row = drawn_product(dtype, 1, n, DEPTH, form % 2);
        kernels->add_row(&row);
        wrong += count_wrong_and_free(&row);
      }
      CU_ASSERT_EQUAL(wrong, 0);
    }
  }
}

static void a_kept_matrix_is_not_read_again(void) {
  enum { COLUMNS = 5 * GIR_GEMM_COLUMNS + 2, DEPTH = 301 };
  for (int turns_b = 0; turns_b < 2; turns_b++) {
    gir_scratch scratch = {0};
    gir_kept kept = {gir_cpu_allocate(sizeof(float) * DEPTH * (COLUMNS + GIR_GEMM_COLUMNS))};
    gir_product first = drawn_product(GIR_F32, 5, COLUMNS, DEPTH, turns_b),
                second = drawn_product(GIR_F32, 6, COLUMNS, DEPTH, turns_b), without_b = second;
    CU_ASSERT(gir_cpu_gemm(&scratch, &first, &kept));
    kept.is_filled = true;
    without_b.b.data = drawn(GIR_F32, DEPTH, COLUMNS, 4).data;
    CU_ASSERT(gir_cpu_gemm(&scratch, &without_b, &kept));
    CU_ASSERT_EQUAL(count_wrong_and_free(&first) + count_wrong_and_free(&second), 0);
    free(without_b.b.data), free(kept.memory);
    gir_scratch_free(&scratch);
  }
}

/* The weights %w and %k are drawn, and so are kept. %v is borrowed, and changes. */
static void later_runs_give_the_bits_of_a_first_run(void) {
  gir_graph *graph =
      unit_parse("graph @g(%x: f32[1,16,8,8], %k: param f32[16,16,3,3], %w: param f32[64,500],\n"
                 "         %v: param f32[500,20]) {\n"
                 "  %c = conv %x, %k {pads = [1, 1, 1, 1]}\n  %r = reshape %c {shape = [16, 64]}\n"
                 "  %h = matmul %r, %w\n  %y = matmul %h, %v\n  ret %y\n}");
  gir_tensor x = drawn(GIR_F32, 16, 64, 1), v = drawn(GIR_F32, 500, 20, 2);
  gir_inputs *inputs = gir_inputs_new();
  gir_inputs_set_seed(inputs, 1);
  CU_ASSERT(gir_inputs_add(inputs, "x", "f32", (int64_t[]){1, 16, 8, 8}, 4, x.data, NULL) ==
            GIR_OK);
  CU_ASSERT(gir_inputs_add(inputs, "v", "f32", v.dims, 2, v.data, NULL) == GIR_OK);
  gir_run *old, *fresh;
  CU_ASSERT_FATAL(gir_run_new(&old, graph, inputs, NULL, "cpu", 3, NULL) == GIR_OK);
  for (size_t turn = 0; turn < 4; turn++) {
    ((float *)x.data)[turn] += 1;
    ((float *)v.data)[turn] += 1;
    CU_ASSERT_FATAL(gir_run_new(&fresh, graph, inputs, NULL, "cpu", 3, NULL) == GIR_OK);
    CU_ASSERT(gir_run_execute(old, NULL) == GIR_OK && gir_run_execute(fresh, NULL) == GIR_OK);
    CU_ASSERT(!memcmp(gir_run_output(old, 0), gir_run_output(fresh, 0), sizeof(float) * 16 * 20));
    gir_run_free(fresh);
  }
  gir_run_free(old);
  gir_inputs_free(inputs);
  gir_graph_free(graph);
  free(x.data), free(v.data);
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(tiles_of_every_width_are_right),
    UNIT_TEST(a_kept_matrix_is_not_read_again),
    UNIT_TEST(later_runs_give_the_bits_of_a_first_run),
    CU_TEST_INFO_NULL,
};
