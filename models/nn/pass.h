/* A pass is everything that an op needs besides its operands. Families hand it on and look only at its inputs. */
#pragma once

#include "models/nn/inputs.h"
#include "models/nn/placement.h"
#include "models/nn/weights.h"

typedef enum {
    PASS_TRAIN,
    PASS_EVALUATE,  /* the loss alone */
    PASS_INFERENCE, /* logits, with cached keys and values */
} PassMode;

struct Pass {
    const Inputs *inputs;

    const Placement *placement;
    Backend *backend;
    PassMode mode;
    Weights *weights;       /* NULL while tracing */
    WeightAccess *accesses; /* if set, it collects those of each parameter */
    Tensor row_scales;      /* in inference: room for those of any one matrix in int8, and a panel more */
    Tensor rope_table;
    const Tensor *kv_cache; /* for each unit, rows of [keys, values]; NULL unless predicting */

    const GradientAccumulator *accumulators; /* for each parameter; NULL unless training */
    bool *stale_accumulators;                /* if set: those that nothing has written yet, and that hold anything */
    GradientAccumulator loss;
    float loss_scale;
    int64_t max_chunk_logits; /* how many the loss may hold at once, though never fewer than a block's */

    int unit;
    int rng_draws; /* of random keys, in this unit so far */
    Arena *arena;
    struct Tape *tape; /* NULL if no backward pass will follow */
    Tensor *gradients; /* during a backward pass, for each node of the tape */
    double flops;      /* in matrix products so far */
};

static inline bool pass_in_encoder(const Pass *pass)
{
    return pass->placement->model->units[pass->unit].in_encoder;
}

/* The rows that this unit works on. */
static inline const TokenInputs *pass_token_inputs(const Pass *pass)
{
    return pass_in_encoder(pass) ? &pass->inputs->encoder : &pass->inputs->tokens;
}

/* A new activation for the same tokens as `like`. */
Tensor pass_alloc(Pass *pass, Tensor like, int64_t columns);

/* The same in fp32, whatever the numerics. */
Tensor pass_alloc_f32(Pass *pass, Tensor like, int64_t columns);

/* The next dropout of this unit, over whole sequences of tokens. Outside training, or with a share of 0, it does
 * nothing. */
Dropout pass_dropout(Pass *pass, double share);

/* All that this rank holds of a parameter. */
Tensor pass_weight(Pass *pass, Parameter parameter);

/* The same for an op that could do with a part at a time, unless the parameter is streamed. */
Tensor pass_weight_for(Pass *pass, Parameter parameter, WeightAccess use);

static inline bool pass_streams(const Pass *pass, Parameter parameter)
{
    return pass->weights && pass->weights->streamed && pass->weights->streamed[parameter.index];
}

/* Multiplies by some rows of a streamed parameter in place of `product.b`, a tile at a time, and finishes the sums. */
void pass_multiply_streamed(Pass *pass, MatmulArgs product, Parameter parameter, WeightAccess use, Range rows);

/* Sums that can be added to. They are absent if the parameter takes no gradient. */
GradientAccumulator pass_accumulator(const Pass *pass, Parameter parameter);

/* For a product with `x` that writes every sum: whether it is to overwrite them. Ask before taking the sink. */
bool pass_overwrites_accumulator(const Pass *pass, Parameter parameter, Tensor x);

/* The three products of a linear layer, y = x W^T. The first is summed over the tensor ranks where they cut the
 * columns, and the others are this rank's leaves' share. */
void pass_project(Pass *pass, Tensor y, Tensor x, Parameter weight);
void pass_project_back(Pass *pass, Tensor d_x, Tensor d_y, Parameter weight);
void pass_project_gradient(Pass *pass, Tensor d_y, Tensor x, Parameter weight);

void pass_bias_gradient(Pass *pass, Tensor d_y, Parameter bias);

/* Combines `values` over the tensor ranks, in place. */
void pass_all_reduce(Pass *pass, Tensor values, Reduction reduction);
