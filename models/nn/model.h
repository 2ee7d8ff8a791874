/* A model is a list of units: the embedding, each transformer layer, the head. FSDP, pipeline stages and activation
 * checkpointing all work on whole units. A model only describes: it holds no weights and knows no ranks. */
#pragma once

#include "data/images/vision.h"
#include "models/nn/ops/attention/rope.h"
#include "models/nn/parameter.h"
#include "parallel/axes/pipeline_parallel.h"

typedef struct Pass Pass;

typedef enum {
    OUTPUT_TOKENS,        /* [tokens, width] activations */
    OUTPUT_ENCODER_ROWS,  /* [encoder rows, width] activations */
    OUTPUT_EXPERT_COUNTS, /* [sequences, width] int64, in training only; it must come last */
} UnitOutputKind;

typedef struct {
    UnitOutputKind kind;
    int64_t width;
} UnitOutput;

/* `self` is the unit's own struct, which holds its parameters. */
typedef HiddenStates UnitForward(Pass *pass, const void *self, HiddenStates in);

typedef struct {
    UnitForward *forward;
    const void *self;

    /* What `forward` returns, up to the first of width 0. The next pipeline stage allocates its input from this. The
     * last unit states nothing. */
    UnitOutput outputs[MAX_HIDDEN_STATE_TENSORS];

    bool is_layer;          /* pipeline stages divide the layers among them */
    bool in_encoder;        /* it works on the encoder's rows, without a causal mask, and not on the tokens */
    int64_t kv_cache_width; /* the keys and values that it adds to the KV cache for each token or encoder row */

    /* The model sets the rest. */
    int decoder_layer; /* how many decoder layers come before it */
    Parameter *parameters;
    int parameter_count;
} Unit;

typedef struct {
    Pool *pool;
    Unit *units;
    int unit_count;
    int *layers; /* the indices of the units that are layers */
    int layer_count;
    int decoder_layer_count;
    ParameterSpec *parameters;
    int parameter_count;
    int frozen_units; /* this many leading units train nothing, so the backward pass ends before them */

    /* The fixed parts of every axis that tensor parallelism may partition (kernels/leaves.h). There is one for each KV
     * head, or fewer where that leaves whole heads in each. */
    int64_t leaves;
    int64_t vocab_size;
    int64_t hidden_size; /* of the residual stream that the head reads */
    int64_t context_length;
    bool has_learned_positions; /* so it cannot read beyond `context_length` */
    int64_t sliding_window;
    int sliding_layer_count; /* the decoder layers that have that window */
    RopeConfig rope;
    EncoderConfig encoder;
    const struct Lora *lora; /* NULL without an adapter */
    const Vision *vision;    /* NULL unless it reads images; it has the default image processor */

    const char *architecture; /* transformers' class for it */
    const char *schema;       /* the text of its schema file */
    json_t *config;           /* its Hugging Face config, with the defaults filled in */
    json_t *settings;         /* the keys of the config that decide what the model computes */
} Model;

/* Appends a unit. Parameters that are added or shared from now on belong to it. */
void model_add_unit(Model *model, Unit unit);

Parameter model_add_parameter(Model *model, ParameterSpec spec);

/* The same for any unit of a finished model. */
Parameter model_add_parameter_to(Model *model, int unit, ParameterSpec spec);

/* Lets the newest unit use an existing parameter too, as a tied head does. */
Parameter model_share_parameter(Model *model, Parameter parameter);

/* Returns what `frozen_units` must be, once parameters have been frozen. */
int model_count_frozen_units(const Model *model);

/* Returns the part of `units` that the backward pass goes through. */
static inline Range model_trainable_units(const Model *model, Range units)
{
    return range_intersect(units, (Range){model->frozen_units, model->unit_count - model->frozen_units});
}

/* Whether the backward pass needs the gradient of a unit's input, which it does not if all earlier units are frozen. */
static inline bool model_needs_input_gradient(const Model *model, int64_t unit)
{
    return !model->frozen_units || unit > model->frozen_units;
}

/* The model's size, in the sense of "8B parameters". */
int64_t model_element_count(const Model *model);

/* How many of those are trained. */
int64_t model_trainable_element_count(const Model *model);

/* Returns a bit for each `base_dtype` among the matrices of LoRA's base. */
uint32_t model_base_dtypes(const Model *model);

/* The experts in a MoE layer, or 0 for a dense model. */
int64_t model_expert_count(const Model *model);

/* A tensor as files know it: one part of a parameter. */
typedef struct {
    const ParameterSpec *spec;
    ParameterPart part;
} NamedTensor;

typedef struct {
    NamedTensor *items;
    int count;
} NamedTensors;

/* Lists them in the order of the parameters. */
NamedTensors model_named_tensors(Pool *pool, const Model *model);

/* Returns the first of `units` that uses a parameter, or -1. */
int model_first_use(const Model *model, Range units, Parameter parameter);
