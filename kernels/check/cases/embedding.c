/* Cases for the embedding lookup. Some ids lie below and some above those that the table holds. */
#include "kernels/check/cases/cases.h"

void embedding_forward_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 300);
    int64_t width = fixture_width(fixture, 200);
    EmbeddingForwardArgs args = {.first_id = 5};
    args.out = fixture_activations(fixture, rows, width, 1);
    args.table = fixture_activations(fixture, 20, width, 1);
    args.ids = fixture_indices(fixture, rows, 0, 29);
    kernel_embedding_forward(fixture->backend, &args);
    EmbeddingForwardArgs replacing = args;
    replacing.out = fixture_activations(fixture, rows, width, 1);
    replacing.keeps_other_rows = true;
    kernel_embedding_forward(fixture->backend, &replacing);
    PanelTypes types = panel_types_draw(fixture);
    for (int i = 0; i < types.count; i++) {
        args.out = fixture_activations(fixture, rows, width, 1);
        args.table = fixture_panels(fixture, types.items[i], 70, width);
        args.ids = fixture_indices(fixture, rows, 0, 79);
        kernel_embedding_forward(fixture->backend, &args);
    }
}

void embedding_backward_case(KernelFixture *fixture)
{
    Tensor tokens = tokens_draw(fixture, 600);
    int64_t width = fixture_width(fixture, 100);
    int64_t ids = fixture_size(fixture, 100);
    EmbeddingBackwardArgs args = {.accumulator = fixture_accumulator(fixture, ids, width), .first_id = 2};
    args.d_out = activations_draw(fixture, tokens, width, 1);
    args.ids = fixture_indices(fixture, tokens.rows, 0, ids + 3);
    kernel_embedding_backward(fixture->backend, &args);
}
