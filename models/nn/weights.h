/* How ops get at weights. An op holds a Parameter and asks for its values when it needs them, so it cannot tell whether
 * they are resident, all-gathered from other ranks (FSDP) or streamed from a disk. */
#pragma once

#include "models/nn/parameter.h"

/* In a checkpoint, the weights' tensors are named "weights/NAME". */
#define WEIGHTS_GROUP "weights"

/* The pattern in which an op reads a parameter. A trace collects these as flags, and streaming is planned from them. */
typedef enum {
    ACCESS_WHOLE = 1,       /* all at once, as a norm reads its weight */
    ACCESS_SEQUENTIAL = 2,  /* all rows in order, a tile at a time, as a linear layer does */
    ACCESS_EXPERTS = 4,     /* the same, but only for the experts that the router chose */
    ACCESS_ROWS = 8,        /* only the panels that hold some rows, as an embedding lookup does */
    ACCESS_EVERY_PASS = 16, /* set by the planner when no forward pass goes without the parameter */
} WeightAccess;

/* Serves the parameters that inference reads a tile at a time, since they stay on the disk. A tile is a range of the
 * rows that this rank holds. */
typedef struct TileSource TileSource;

struct TileSource {
    const bool *is_tiled; /* [parameter] */

    /* Returns how many of `rows`, from their first, make up one tile. */
    int64_t (*tile_rows)(TileSource *source, Parameter parameter, Range rows);
    /* Starts to read a tile that the data has chosen. Such tiles must then be acquired in the same order. */
    void (*prefetch)(TileSource *source, Parameter parameter, WeightAccess access, Range tile);
    /* Waits for a tile. It stays valid until the next one is acquired. */
    Tensor (*acquire)(TileSource *source, Parameter parameter, WeightAccess access, Range tile);
};

/* What a forward or backward pass reads. All ranks on a data axis must prefetch and release the same units in the same
 * order, since FSDP's all-gathers are collective. */
typedef struct Weights Weights;

struct Weights {
    /* Starts to bring a unit's weights. At most two units may be prefetched and not yet released. A store that keeps
     * everything resident leaves this and `release` NULL. */
    void (*prefetch)(Weights *weights, int unit);
    /* Returns this rank's partition of one of a prefetched unit's parameters, in the store's own dtype and layout. It
     * stays valid until the unit is released. */
    Tensor (*acquire)(Weights *weights, int unit, Parameter parameter);
    void (*release)(Weights *weights, int unit);

    Tensor *shards;    /* [parameter]: the rows that this rank keeps, which a loader fills and the optimizer updates */
    TileSource *tiles; /* NULL unless some parameters are tiled */
};

/* Weights that training changes. Write to the shards only between `wait` and `publish`. */
typedef struct TrainableWeights TrainableWeights;

struct TrainableWeights {
    Weights weights;
    int64_t *first_rows; /* [parameter]: where its shard starts in this rank's partition */

    /* Waits for every all-gather that still reads the shards. */
    void (*wait)(TrainableWeights *store);
    /* Makes the shards' new values visible to later passes on every data rank. */
    void (*publish)(TrainableWeights *store);
    /* Returns a second store, which reads this one's frozen parameters. It has shards only for the others, which it
     * allocates from `arena` and leaves unfilled. Passes on the two must not overlap. */
    TrainableWeights *(*twin)(TrainableWeights *store, Pool *pool, Arena *arena);
};
