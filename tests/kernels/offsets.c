/* Offsets are 64-bit. Rows that lie far apart show it without needing the memory between them. */
#include <sys/mman.h>

#include "kernels/check/fixture.h"
#include "tests/support/backends.h"
#include "tests/support/suite.h"

SUITE(offsets);

enum { TOKENS = 5, HIDDEN = 20, VOCAB_SIZE = 70 };

/* Runs the LM head's kernels, from hidden states through `logits` to both gradients. */
static KernelFixture head_run(TestBackend which, Tensor logits)
{
    KernelFixture fixture;
    ASSERT_OK(kernel_fixture_open(test_pool(), test_backend_open(test_pool(), which, 2), (CheckConfig){"head"},
                                  &fixture, test_error()));
    Backend *backend = fixture.backend;
    Tensor x = fixture_activations(&fixture, TOKENS, HIDDEN, 1);
    Tensor weight = fixture_activations(&fixture, VOCAB_SIZE, HIDDEN, 1);
    Tensor targets = fixture_indices(&fixture, TOKENS, 0, VOCAB_SIZE - 1);
    Tensor maxima = fixture_fp32_exact(&fixture, TOKENS, 1, 0, 1);
    Tensor totals = fixture_fp32_exact(&fixture, TOKENS, 2, 0, 1);
    kernel_matmul(
        backend,
        &(MatmulArgs){
            .out = logits, .a = x, .b = weight, .b_transposed = true, .inner = partitioned_axis_whole(HIDDEN)});
    kernel_row_max(backend, &(RowMaxArgs){maxima, logits});
    kernel_softmax_sums(backend, &(SoftmaxSumsArgs){.logits = logits,
                                                    .totals = totals,
                                                    .maxima = maxima,
                                                    .targets = targets,
                                                    .vocab_axis = partitioned_axis_whole(VOCAB_SIZE)});
    kernel_cross_entropy(backend, &(CrossEntropyArgs){.loss = fixture_loss(&fixture),
                                                      .exponentials = logits,
                                                      .totals = totals,
                                                      .targets = targets,
                                                      .first_id = 0,
                                                      .scale = 0.1f,
                                                      .wants_gradient = true});
    kernel_weight_gradient(backend,
                           &(WeightGradientArgs){fixture_accumulator(&fixture, VOCAB_SIZE, HIDDEN), logits, x});
    kernel_matmul(
        backend,
        &(MatmulArgs){
            .out = x, .a = logits, .b = weight, .b_transposed = false, .inner = partitioned_axis_whole(VOCAB_SIZE)});
    return fixture;
}

Test(offsets, logits_may_span_more_than_2_to_the_32_elements)
{
    Tensor near = tensor_shape(DTYPE_F32, TOKENS, VOCAB_SIZE);
    near.data = POOL_NEW(test_pool(), float, tensor_numel(near));
    Tensor far = near;
    far.stride = GIB;
    size_t bytes = TOKENS * GIB * sizeof(float);
    far.data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    cr_assert_neq(far.data, MAP_FAILED);
    KernelFixture expected = head_run(TEST_REFERENCE, near);
    for (TestBackend which = TEST_REFERENCE; which < TEST_DEFERRED; which++) {
        KernelFixture found = head_run(which, far);
        cr_expect_null(kernel_fixture_difference(&expected, &found, &(double){0}), "%s", test_backend_names[which]);
    }
    munmap(far.data, bytes);
}
