/* Rotary position embeddings, or RoPE (Su and others): their config, their scaling for long contexts, and the table of
 * cosines and sines that the kernel rotates by. */
#pragma once

#include "core/config/node.h"
#include "kernels/backend.h"

typedef enum {
    ROPE_DEFAULT,
    ROPE_LINEAR, /* position interpolation (Chen and others) */
    ROPE_LLAMA3,
    ROPE_YARN, /* Peng and others */
} RopeType;

/* The members follow transformers' `rope_parameters`. One that the type does not use is 0. */
typedef struct {
    int64_t dim; /* the columns of a head that are rotated; 0 for a model without RoPE */
    double theta;
    RopeType type;
    double factor;
    int64_t original_length;
    double low_freq_factor, high_freq_factor;
    double attention_factor, beta_fast, beta_slow;
    bool truncate;
    bool may_be_partial;   /* the family can rotate only a part of each head */
    double partial_factor; /* 0 unless given; the family works `dim` out from it */
} RopeConfig;

/* Reads a config's `rope_parameters` or `rope_scaling`, unless it is NULL. It keeps `dim`, and `theta` unless the node
 * gives one. */
MUST_CHECK bool rope_config_read(const Node *node, int64_t context_length, RopeConfig *rope, Error *error);

/* Returns a new value for `rope_scaling`, which is null for the default type. */
json_t *rope_config_write(const RopeConfig *rope);

/* Returns [positions, dim] on the device: each position's cosines, then its sines. */
Tensor rope_table_create(Backend *backend, Arena *arena, RopeConfig rope, int64_t positions);
