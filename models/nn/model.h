/* A model is a list of units: embedding, blocks, head. The unit is the grain of sharding, pipeline stages and
 * recomputation. A model describes; it holds no weights and knows no ranks. */
#pragma once

#include "data/images/vision.h"
#include "models/nn/ops/rope.h"
#include "models/nn/parameter.h"
#include "parallel/axes/pipeline_parallel.h"

typedef struct Pass Pass;

typedef struct {
    HiddenStates (*forward)(Pass *pass, const void *self, HiddenStates in);
    const void *self;
    bool is_layer;   /* blocks are what pipeline stages share out */
    bool in_encoder; /* it works on the rows of the exhibits, which see each other whole, and not on the tokens */
    int64_t
        kv_cache_width; /* keys and values that decoding keeps for each token, and for each row that they attend to */
    Parameter *parameters;
    int parameter_count;
} Unit;

typedef struct {
    Pool *pool;
    Unit *units;
    int unit_count;
    int *layers; /* among the units */
    int layer_count;
    ParameterSpec *parameters;
    int parameter_count;
    int frozen_units; /* the first so many learn nothing, so the backward pass ends before them */

    int64_t leaves; /* one for each KV head, or for as few as leave whole heads in each */
    int64_t vocab_size;
    int64_t context_length;
    bool has_learned_positions; /* its positions are rows of a table, so it cannot read further */
    int64_t hidden_size;        /* of the residual stream, if the model is one stack of causal blocks; otherwise 0 */
    RopeConfig rope;
    EncoderConfig encoder;
    const Vision *vision;     /* NULL unless it reads images. Its processor is the default one */
    const char *architecture; /* transformers' class for it */
    const char *schema;       /* the text of its schema file */
    json_t *config;           /* a Hugging Face config, with defaults filled in */
    json_t *settings;         /* the keys of it that decide what the model computes */
} Model;

/* Parameters added or shared from now on belong to this unit. */
void model_add_unit(Model *model, Unit unit);

Parameter model_add_parameter(Model *model, ParameterSpec spec);

/* One more use of an existing parameter, as by a tied head. */
Parameter model_share_parameter(Model *model, Parameter parameter);

/* Those of `units` that the backward pass goes through. */
static inline Range model_trainable_units(const Model *model, Range units)
{
    return range_intersect(units, (Range){model->frozen_units, model->unit_count - model->frozen_units});
}

/* Whether the gradients of a unit's inputs are wanted. */
static inline bool model_needs_input_gradient(const Model *model, int64_t unit)
{
    return !model->frozen_units || unit > model->frozen_units;
}

int64_t model_element_count(const Model *model);

/* A logical tensor, as files know it. */
typedef struct {
    const ParameterSpec *spec;
    ParameterPart part;
} NamedTensor;

typedef struct {
    NamedTensor *items;
    int count;
} NamedTensors;

/* In the order of the parameters. */
NamedTensors model_named_tensors(Pool *pool, const Model *model);

/* The first of `units` that uses a parameter, or -1. */
int model_first_use(const Model *model, Range units, Parameter parameter);
