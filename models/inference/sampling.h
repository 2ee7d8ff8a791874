/* Picks the next token from logits on the host, with the same bits on every machine. */
#pragma once

#include "models/nn/model.h"

typedef struct {
    double temperature; /* 0 takes the likeliest token, and on a tie the lower id */
    uint64_t seed;
} Sampling;

typedef struct {
    int32_t id;
    float logprob; /* under the model itself, before the temperature: minus the token's training loss */
} Sample;

/* `index` counts the tokens generated so far. `scratch` has room for the vocabulary. */
Sample sampling_draw(const Sampling *sampling, const Model *model, const float *logits, int64_t index, float *scratch);
