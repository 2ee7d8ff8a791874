#include "optim/adamw.h"

#include "core/portable_math.h"

static const char *const optimizer_names[] = {"adamw", NULL};

static const Field optimizer_fields[] = {
    {"name", FIELD_CHOICE, offsetof(Optimizer, name), .fallback = "adamw", .choices = optimizer_names},
    {"betas", FIELD_NODE, offsetof(Optimizer, betas_node)},
    {"eps", FIELD_REAL, offsetof(Optimizer, epsilon), .fallback = "1e-8", .least = 1e-30, .most = 1},
    {"weight_decay", FIELD_REAL, offsetof(Optimizer, weight_decay), .fallback = "0.1", .most = 1e6},
    {"clip_norm", FIELD_REAL, offsetof(Optimizer, clip_norm), .fallback = "1", .most = 1e30},
    {0},
};

bool optimizer_read(const Node *node, Optimizer *optimizer, Error *error)
{
    static const Field beta = {"beta", FIELD_REAL, .most = 0.999999};
    *optimizer = (Optimizer){.betas = {0.9, 0.99}};
    if (!fields_read(node, optimizer_fields, optimizer, error))
        return false;
    const Node *betas = optimizer->betas_node;
    if (betas && (betas->kind != NODE_LIST || betas->count != 2))
        return FAIL_NODE(betas, error, "must be a list of two numbers, such as [0.9, 0.99]");
    return !betas || (field_read(betas->children[0], &beta, &optimizer->betas[0], error) &&
                      field_read(betas->children[1], &beta, &optimizer->betas[1], error));
}

json_t *optimizer_write(const Optimizer *optimizer)
{
    json_t *object = fields_write(optimizer_fields, optimizer);
    json_object_set_new(object, "betas", json_pack("[f,f]", optimizer->betas[0], optimizer->betas[1]));
    return object;
}

AdamwFactors adamw_factors(const Optimizer *optimizer, double rate, int64_t update, bool decays)
{
    return (AdamwFactors){
        .retained = decays ? (float)(1.0 - rate * optimizer->weight_decay) : 1.0f,
        .first_gain = (float)(1.0 - optimizer->betas[0]),
        .second_decay = (float)optimizer->betas[1],
        .second_gain = (float)(1.0 - optimizer->betas[1]),
        .root_correction = (float)(1.0 / sqrt(1.0 - portable_pow(optimizer->betas[1], (double)update))),
        .epsilon = (float)optimizer->epsilon,
        .step_size = (float)(rate / (1.0 - portable_pow(optimizer->betas[0], (double)update))),
    };
}
