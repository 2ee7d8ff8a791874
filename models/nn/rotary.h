/* The angles of rotary position embeddings. */
#pragma once

#include "core/node.h"
#include "kernels/backend.h"

typedef enum {
    ROTARY_DEFAULT,
    ROTARY_LINEAR, /* position interpolation (Chen and others) */
    ROTARY_LLAMA3,
    ROTARY_YARN, /* Peng and others */
} RotaryKind;

/* The members follow transformers' `rope_parameters`. One that its kind does not use is 0. */
typedef struct {
    int64_t width; /* 0 for a model without them */
    double theta;
    RotaryKind kind;
    double factor;
    int64_t original_length;
    double low_frequency_factor, high_frequency_factor;
    double attention_factor, beta_fast, beta_slow;
    bool truncates;
    bool may_be_partial;
    double share; /* of a head, if it was given. It is for the family to narrow the width */
} Rotary;

/* Reads a config's `rope_parameters` or `rope_scaling`, unless it is NULL. The width stays, and theta unless it is
 * given. */
MUST_CHECK bool rotary_read(const Node *node, int64_t context_length, Rotary *rotary, Error *error);

/* A new value for `rope_scaling`: null for the default kind. */
json_t *rotary_write(const Rotary *rotary);

/* Cosines, then sines, for each of `positions`. */
Tensor rotary_table(Backend *backend, Arena *arena, Rotary rotary, int64_t positions);
