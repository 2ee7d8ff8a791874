/* Every kernel has a test case, which draws its arguments and launches it. A kernel without one does not link. Cases
 * pick some of their features by the seed, so that a few seeds are sure to cover them all. */
#pragma once

#include "kernels/check/fixture.h"

static inline bool one_in(KernelFixture *fixture, int odds)
{
    return rng_one_in(&fixture->rng, odds);
}

/* Draws dropout with p = 1/4. */
static inline Dropout dropout_draw(KernelFixture *fixture)
{
    return (Dropout){.key = fixture->rng.key,
                     .threshold = 1u << 30,
                     .scale = 4.0f / 3.0f,
                     .first_row = fixture_size(fixture, 1000),
                     .first_head = 3};
}

/* Draws the shape of some sequences of one length, which may be longer than a gradient block. */
Tensor tokens_draw(KernelFixture *fixture, int64_t max_length);
Tensor activations_draw(KernelFixture *fixture, Tensor tokens, int64_t columns, double scale);

/* Draws an axis as one of several tensor-parallel ranks holds it. */
PartitionedAxis axis_draw(KernelFixture *fixture, int max_parts, int64_t max_extent);

/* These are the types of weights in panels that a case is to try. Fast numerics keep only quantized ones in panels. */
typedef struct {
    DType items[DTYPE_FP8 + 1];
    int count;
} PanelTypes;

PanelTypes panel_types_draw(const KernelFixture *fixture);

typedef struct {
    Tensor tokens; /* only a shape */
    PartitionedAxis experts;
    Range local_experts;
    Tensor topk_ids, row_map;
    ExpertGroups groups;
    int64_t capacity; /* of a tensor of routed rows */
} MoeCase;

/* Draws `max_experts` or fewer experts, and some tokens' choices among them, sorted for one rank's experts. */
MoeCase moe_case_draw(KernelFixture *fixture, Tensor tokens, int64_t max_experts, int64_t max_top_k);

#define CASE_DECLARATION(name, Args, subject, ...) void name##_case(KernelFixture *fixture);
KERNEL_LIST(CASE_DECLARATION)
#undef CASE_DECLARATION
