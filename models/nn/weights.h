/* The one way to weights. Behind it they may be resident or gathered from other ranks, and callers cannot tell which.
 * Ranks on one data axis must prefetch and release the same units in the same order. */
#pragma once

#include "models/nn/parameter.h"

#define WEIGHTS_GROUP "weights"

typedef struct Weights Weights;

struct Weights {
    /* Starts to bring a unit's weights. At most two units may be prefetched and not yet released. */
    void (*prefetch)(Weights *weights, int unit);
    /* Rows of what this rank holds of a prefetched unit's parameter, good until the unit is released. They bring
     * their own type and packing, and in panels must start on one. */
    Tensor (*acquire)(Weights *weights, int unit, Parameter parameter, Range rows);
    void (*release)(Weights *weights, int unit);

    /* For each parameter, the rows that this rank looks after. Change them only between `settle`, which
     * waits for every transfer, and `publish`, which makes the change known. Weights for inference never
     * change, and may lack both. */
    Tensor *shards;
    void (*settle)(Weights *weights);
    void (*publish)(Weights *weights);
};
