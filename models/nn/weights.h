/* The one way to weights. Behind it they may be resident, gathered from other ranks or read from a disk.
 * Ranks on one data axis must prefetch and release the same units in the same order. */
#pragma once

#include "models/nn/parameter.h"

#define WEIGHTS_GROUP "weights"

/* How an op goes through a parameter. They combine as flags. */
typedef enum {
    ACCESS_WHOLE = 1,
    ACCESS_SEQUENTIAL = 2,  /* all its rows in order, as many at a time as can be had */
    ACCESS_EXPERTS = 4,     /* the same for each expert that the data chooses */
    ACCESS_ROWS = 8,        /* the panels that hold the rows that the data chooses */
    ACCESS_EVERY_PASS = 16, /* added by whoever has found that no pass goes without it */
} WeightAccess;

typedef struct Weights Weights;

struct Weights {
    /* Starts to bring a unit's weights. At most two units may be prefetched and not yet released. Weights
     * that need no notice lack this and `release`. */
    void (*prefetch)(Weights *weights, int unit);
    /* Rows of what this rank holds of a prefetched unit's parameter, good until the unit is released. They bring
     * their own type and packing, and in panels must start on one. */
    Tensor (*acquire)(Weights *weights, int unit, Parameter parameter, WeightAccess use, Range rows);
    void (*release)(Weights *weights, int unit);

    /* For each parameter, the rows that this rank looks after. Change them only between `settle`, which
     * waits for every transfer, and `publish`, which makes the change known. Weights for inference never
     * change, and may lack both. */
    Tensor *shards;
    void (*settle)(Weights *weights);
    void (*publish)(Weights *weights);

    /* For each parameter, whether it cannot be had whole or is in int8; NULL if none is. Its rows are then acquired no
     * further than they `reach`, and are good until the next acquisition of any such parameter. Those that the data
     * chooses must first be announced, in the same order. */
    const bool *streamed;
    int64_t (*reach)(Weights *weights, Parameter parameter, Range rows);
    void (*announce)(Weights *weights, Parameter parameter, WeightAccess use, Range rows);
};
