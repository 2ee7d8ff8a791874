/* A pass is one forward or backward run over a micro-batch. It carries everything that an op needs besides its
 * operands. Families hand it on, and read nothing of it but its inputs. */
#pragma once

#include "models/nn/inputs.h"
#include "models/nn/placement.h"
#include "models/nn/weights.h"

typedef enum {
    PASS_TRAIN,
    PASS_EVALUATE,  /* computes the loss alone */
    PASS_INFERENCE, /* computes logits, with a KV cache */
} PassMode;

struct Pass {
    const Inputs *inputs;
    const Placement *placement;
    Backend *backend;
    PassMode mode;

    Weights *weights;       /* NULL while tracing */
    WeightAccess *accesses; /* [parameter]: if set, it collects how each is read */
    Tensor row_scales;      /* a buffer for the scales of an int8 matrix */
    Tensor rope_table;      /* [positions, RoPE dim]: cosines, then sines */
    const Tensor *kv_cache; /* [unit]: [slots, keys and values]; NULL outside inference */

    struct TokenDispatcher *token_dispatcher; /* NULL without expert parallelism */

    const GradientAccumulator *accumulators; /* [parameter]; NULL outside training */
    bool *stale_accumulators;                /* [parameter]: if set, those that still hold an earlier step's values */
    GradientAccumulator loss;
    float loss_scale;
    float logit_scale;  /* from logit_scale_of: the LM head multiplies its logits by it, unless it is 0 */
    bool skips_dropout; /* even in training, so that the policy that trains is the one that was scored or sampled */
    int64_t max_chunk_logits; /* how many logits the loss may hold at once, though it always takes one gradient block */

    int unit;               /* the one that is running */
    int rng_draws;          /* how many dropout keys it has drawn */
    Arena *arena;           /* where its activations go */
    struct Tape *tape;      /* NULL if no backward pass will follow */
    Tensor *gradients;      /* [tape node], during a backward pass */
    double flops;           /* in matmuls and attention so far */
    double attention_flops; /* the part of those in attention */

    bool recomputes; /* this is activation checkpointing's second run of a unit, whose backward pass follows at once */

    /* Selective activation checkpointing runs a unit twice, and keeps its costliest results from the first run. */
    Arena *kept;      /* where those go; NULL in the other modes */
    bool reuses_kept; /* this is the second run, in which an op finds them filled in, and must not compute them */
};

/* A policy has its temperature in the LM head, so that training and sampling see the same logits. */
static inline float logit_scale_of(double temperature)
{
    return temperature == 1.0 ? 0.0f : (float)(1.0 / temperature);
}

static inline bool pass_applies_dropout(const Pass *pass)
{
    return pass->mode == PASS_TRAIN && !pass->skips_dropout;
}

static inline bool pass_in_encoder(const Pass *pass)
{
    return pass->placement->model->units[pass->unit].in_encoder;
}

/* The inputs of the stack that the running unit belongs to: the encoder's or the decoder's. */
static inline const TokenInputs *pass_token_inputs(const Pass *pass)
{
    return pass_in_encoder(pass) ? &pass->inputs->encoder : &pass->inputs->tokens;
}

static inline const ParameterSpec *pass_spec(const Pass *pass, Parameter parameter)
{
    return placement_spec(pass->placement, parameter);
}

/* Allocates an activation with the rows of `like` and so many columns, in the numerics' dtype or in fp32. */
Tensor pass_alloc(Pass *pass, Tensor like, int64_t columns);
Tensor pass_alloc_f32(Pass *pass, Tensor like, int64_t columns);

/* Allocates a result that selective activation checkpointing keeps, since it takes attention or a collective to
 * compute. Nothing may change it in place afterwards. */
Tensor pass_alloc_kept(Pass *pass, Tensor like, DType dtype, int64_t columns);

/* Draws the unit's next dropout mask, with probability `p`. Outside training the mask drops nothing. */
Dropout pass_dropout(Pass *pass, double p);

/* Returns this rank's partition of a parameter. */
Tensor pass_weight(Pass *pass, Parameter parameter);

/* The same for an op that could also read it in tiles. It tells a trace in which pattern. */
Tensor pass_weight_for(Pass *pass, Parameter parameter, WeightAccess access);

/* Returns the source of a parameter that must be read in tiles, or NULL if it can be had whole. */
static inline TileSource *pass_tile_source(const Pass *pass, Parameter parameter)
{
    TileSource *tiles = pass->weights ? pass->weights->tiles : NULL;
    return tiles && tiles->is_tiled[parameter.index] ? tiles : NULL;
}

/* Returns where a parameter's gradient is added up, cleared if it was stale. A frozen parameter's has no sums. */
GradientAccumulator pass_accumulator(const Pass *pass, Parameter parameter);

/* Whether a matmul with `x` may overwrite a stale accumulator, which spares clearing it. If so, it must. Ask this
 * before pass_accumulator. */
bool pass_overwrites_accumulator(const Pass *pass, Parameter parameter, Tensor x);

/* All-reduces `values` over the tensor-parallel ranks, in place. */
void pass_all_reduce(Pass *pass, Tensor values, Reduction reduction);

/* Calls the inputs' forward hook, if they have one and the running unit is in the decoder. It fills in the layer. */
void pass_call_hook(Pass *pass, HookCall call);
