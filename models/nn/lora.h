/* LoRA (Hu and others) freezes a weight W and trains two thin matrices beside it: y = x W^T + scale * x A^T B^T. It
 * transforms a built model, so no family mentions it. models/families/lora_targets.h chooses the weights. */
#pragma once

#include "core/config/fields.h"
#include "models/nn/trainable_tokens.h"

enum { LORA_MAX_RANK = 4096 };

/* A recipe's `model.lora`, or an adapter's config. The nodes are NULL if absent, and mean what PEFT's keys mean. */
typedef struct {
    int64_t rank;
    double alpha;
    double dropout;
    bool use_rslora;                 /* the scale is alpha / sqrt(rank), and not alpha / rank */
    const Node *targets;             /* target_modules: a list of names, a regex, or by default all-linear */
    const Node *target_parameters;   /* a list of names */
    const Node *exclude_modules;     /* a list of names, or a regex */
    const Node *layers_to_transform; /* a layer's index, or a list of them */
    const Node *rank_pattern;        /* a map from regexes to numbers */
    const Node *alpha_pattern;
    const Node *modules_to_save;         /* a list of names; these modules train in full */
    const Node *trainable_token_indices; /* a list of ids, or a map from modules to lists */
    bool ensure_weight_tying;            /* a tied table in modules_to_save stays tied */

    const Node *node; /* the whole map, for errors */
    /* PEFT passes over a name that matches nothing, so its adapters hold such names. In a recipe one is an error. */
    bool ignores_unmatched;
} LoraConfig;

extern const Field lora_fields[];

MUST_CHECK bool lora_config_read(const Node *node, LoraConfig *config, Error *error);

/* Returns a new object that reads back to the same config. */
json_t *lora_config_write(const LoraConfig *config);

/* What PEFT gives one A and one B: a part of a weight, or all parts where transformers fuses them too, as in GPT-2. */
typedef struct {
    const char *name;  /* transformers' name of the module, or of the stack of experts */
    bool is_parameter; /* PEFT reaches it through target_parameters, as it does a MoE's router and experts */
    Parameter weight;
    Range parts; /* of the weight */
    int64_t rank;
    double alpha;

    /* lora_attach sets the rest. For a stack, A and B are stacks too: [experts * rank, inputs] and [experts * outputs,
     * rank]. */
    float scale;
    Parameter a; /* [rank, inputs] is its part `a_part`, since modules that read the same input fuse their As */
    int a_part;
    Parameter b; /* [outputs, rank], with a part for each of `parts` */
} LoraModule;

typedef struct {
    const LoraModule *items;
    int count;
} LoraModules;

typedef struct Lora {
    LoraConfig config;
    LoraModules modules; /* in the order of the weights and their parts */
    TrainableTokensList tokens;
    int base_parameter_count; /* after so many parameters come the tokens' rows, and then the As and Bs */
    LoraModules *of_weight;   /* [base parameter] */
} Lora;

/* Adds each module's A and B to its unit, as MODULE.lora_A.weight and MODULE.lora_B.weight under our own name of the
 * module. Every other parameter becomes frozen and `in_base`, unless it `is_saved`. */
void lora_attach(Model *model, const LoraConfig *config, LoraModules modules, TrainableTokensList tokens,
                 const bool *is_saved);

/* Returns the model without its As and Bs, as far as its parameters go. */
static inline Model model_without_adapter(const Model *model)
{
    Model base = *model;
    base.parameter_count = model->lora ? model->lora->base_parameter_count : model->parameter_count;
    return base;
}

/* Returns the modules that adapt a weight, which may be none. */
static inline LoraModules lora_modules_of(const Model *model, Parameter weight)
{
    const Lora *lora = model->lora;
    return lora && weight.index < lora->base_parameter_count ? lora->of_weight[weight.index] : (LoraModules){0};
}

/* Returns a name without the ".weight" at its end, if it has one. */
const char *weight_module_name(Pool *pool, const char *name);
