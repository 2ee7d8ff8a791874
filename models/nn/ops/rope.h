/* The angles of rotary position embeddings. */
#pragma once

#include "core/config/node.h"
#include "kernels/backend.h"

typedef enum {
    ROPE_DEFAULT,
    ROPE_LINEAR, /* position interpolation (Chen and others) */
    ROPE_LLAMA3,
    ROPE_YARN, /* Peng and others */
} RopeType;

/* The members follow transformers' `rope_parameters`. One that its kind does not use is 0. */
typedef struct {
    int64_t dim; /* 0 for a model without them */
    double theta;
    RopeType type;
    double factor;
    int64_t original_length;
    double low_freq_factor, high_freq_factor;
    double attention_factor, beta_fast, beta_slow;
    bool truncate;
    bool may_be_partial;
    double partial_factor; /* of a head, if it was given. It is for the family to narrow the width */
} RopeConfig;

/* Reads a config's `rope_parameters` or `rope_scaling`, unless it is NULL. The width stays, and theta unless it is
 * given. */
MUST_CHECK bool rope_config_read(const Node *node, int64_t context_length, RopeConfig *rotary, Error *error);

/* A new value for `rope_scaling`: null for the default kind. */
json_t *rope_config_write(const RopeConfig *rotary);

/* Cosines, then sines, for each of `positions`. */
Tensor rope_table_create(Backend *backend, Arena *arena, RopeConfig rotary, int64_t positions);
