/* Offsets are 64-bit. Rows that lie far apart show it without needing the memory between them. */
#include <sys/mman.h>

#include "kernels/check/bench.h"
#include "tests/support/backends.h"
#include "tests/support/suite.h"

SUITE(offsets);

enum { TOKENS = 5, WIDTH = 20, VOCABULARY = 70 };

/* The head's kernels, from activations through `logits` to both gradients. */
static Bench head_run(TestBackend which, Tensor logits)
{
    Bench bench;
    ASSERT_OK(
        bench_open(test_pool(), test_backend_open(test_pool(), which, 2), (CheckConfig){"head"}, &bench, test_error()));
    Backend *backend = bench.backend;
    Tensor x = bench_floats(&bench, TOKENS, WIDTH, 1);
    Tensor weight = bench_floats(&bench, VOCABULARY, WIDTH, 1);
    Tensor targets = bench_indices(&bench, TOKENS, 0, VOCABULARY - 1);
    Tensor maxima = bench_state(&bench, TOKENS, 1, 0, 1);
    Tensor totals = bench_state(&bench, TOKENS, 2, 0, 1);
    kernel_matmul(
        backend, &(MatmulArgs){
                     .out = logits, .a = x, .b = weight, .b_transposed = true, .inner = partitioned_axis_whole(WIDTH)});
    kernel_row_max(backend, &(RowMaxArgs){maxima, logits});
    kernel_softmax_sums(backend, &(SoftmaxSumsArgs){.logits = logits,
                                                    .totals = totals,
                                                    .maxima = maxima,
                                                    .targets = targets,
                                                    .vocab_axis = partitioned_axis_whole(VOCABULARY)});
    kernel_cross_entropy(backend, &(CrossEntropyArgs){.loss = bench_loss(&bench),
                                                      .exponentials = logits,
                                                      .totals = totals,
                                                      .targets = targets,
                                                      .first_id = 0,
                                                      .scale = 0.1f,
                                                      .wants_gradient = true});
    kernel_weight_gradient(backend, &(WeightGradientArgs){bench_sink(&bench, VOCABULARY, WIDTH), logits, x});
    kernel_matmul(
        backend,
        &(MatmulArgs){
            .out = x, .a = logits, .b = weight, .b_transposed = false, .inner = partitioned_axis_whole(VOCABULARY)});
    return bench;
}

Test(offsets, logits_may_span_more_than_2_to_the_32_elements)
{
    Tensor near = tensor_shape(DTYPE_F32, TOKENS, VOCABULARY);
    near.data = POOL_NEW(test_pool(), float, tensor_numel(near));
    Tensor far = near;
    far.stride = GIB;
    size_t bytes = TOKENS * GIB * sizeof(float);
    far.data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    cr_assert_neq(far.data, MAP_FAILED);
    Bench expected = head_run(TEST_REFERENCE, near);
    for (TestBackend which = TEST_REFERENCE; which < TEST_DEFERRED; which++) {
        Bench found = head_run(which, far);
        cr_expect_null(bench_difference(&expected, &found, &(double){0}), "%s", test_backend_names[which]);
    }
    munmap(far.data, bytes);
}
