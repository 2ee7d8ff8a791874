/* AdamW's settings, and its weight decay and bias correction for one step. */
#include "optim/adamw.h"

#include "core/math/portable_math.h"

static const char *const optimizer_names[] = {"adamw", NULL};

static const Field optimizer_fields[] = {
    {FIELD("name", FIELD_CHOICE, offsetof(OptimizerConfig, name)), .default_value = "adamw",
     .choices = optimizer_names},
    {FIELD("betas", FIELD_NODE, offsetof(OptimizerConfig, betas_node))},
    {FIELD("eps", FIELD_REAL, offsetof(OptimizerConfig, epsilon)), .default_value = "1e-8", .min = 1e-30, .max = 1},
    {FIELD("weight_decay", FIELD_REAL, offsetof(OptimizerConfig, weight_decay)), .default_value = "0.1", .max = 1e6},
    {FIELD("clip_norm", FIELD_REAL, offsetof(OptimizerConfig, clip_norm)), .default_value = "1", .max = 1e30},
    {0},
};

bool optimizer_read(const Node *node, OptimizerConfig *optimizer, Error *error)
{
    static const Field beta = {.key = "beta", .type = FIELD_REAL, .max = 0.999999};
    *optimizer = (OptimizerConfig){.betas = {0.9, 0.99}};
    if (!fields_read(node, optimizer_fields, optimizer, error))
        return false;
    const Node *betas = optimizer->betas_node;
    if (betas && (betas->kind != NODE_LIST || betas->count != 2))
        return FAIL_NODE(betas, error, "must be a list of two numbers, such as [0.9, 0.99]");
    return !betas || (field_read(betas->children[0], &beta, &optimizer->betas[0], error) &&
                      field_read(betas->children[1], &beta, &optimizer->betas[1], error));
}

json_t *optimizer_write(const OptimizerConfig *optimizer)
{
    json_t *object = fields_to_json(optimizer_fields, optimizer);
    json_object_set_new(object, "betas", json_pack("[f,f]", optimizer->betas[0], optimizer->betas[1]));
    return object;
}

AdamwFactors adamw_factors(const OptimizerConfig *optimizer, double lr, int64_t optimizer_step, bool has_weight_decay)
{
    return (AdamwFactors){
        .weight_decay_factor = has_weight_decay ? (float)(1.0 - lr * optimizer->weight_decay) : 1.0f,
        .one_minus_beta1 = (float)(1.0 - optimizer->betas[0]),
        .beta2 = (float)optimizer->betas[1],
        .one_minus_beta2 = (float)(1.0 - optimizer->betas[1]),
        .bias_correction2_rsqrt = (float)(1.0 / sqrt(1.0 - portable_pow(optimizer->betas[1], (double)optimizer_step))),
        .epsilon = (float)optimizer->epsilon,
        .step_size = (float)(lr / (1.0 - portable_pow(optimizer->betas[0], (double)optimizer_step))),
    };
}
