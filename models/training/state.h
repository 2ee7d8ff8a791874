/* One rank's share of what training keeps from step to step: weights, optimizer moments, and room for gradients. */
#pragma once

#include "core/number.h"
#include "models/nn/weights.h"
#include "models/training/gradients.h"
#include "models/weights/source.h"

/* What is divided among the data ranks. */
typedef enum {
    SHARD_AUTO,
    SHARD_OPTIMIZER, /* the moments, as in ZeRO-1 */
    SHARD_FULL,      /* weights and gradients too, as in FSDP */
} ShardMode;

typedef struct {
    int64_t weights, gradients, moments;
    int64_t buffers; /* for what passes between data ranks */
} StateBytes;

/* The columns of the row of integers in which kernels leave a step's totals. */
enum {
    TOTAL_LOSS,
    TOTAL_FINGERPRINT,
    TOTAL_VERDICT,
    TOTAL_SQUARES = TOTAL_VERDICT + sizeof(Verdict) / sizeof(int64_t), /* clipping reads from here on */
    TOTAL_LOSS_FAULT = TOTAL_SQUARES + SQUARE_SUM_LIMBS,
    TOTAL_FAULTS, /* and one more for each further parameter */
};

/* This rank's shard of one logical tensor that learns. */
typedef struct {
    AdamwArgs args; /* without the verdict and the factors */
    bool decays;
} Update;

typedef struct {
    const World *world;
    const Placement *place;
    Backend *backend;
    Weights *weights;
    Gradients gradients;
    Tensor *masters;    /* shards in floats, for each parameter: the weights' own, unless those are narrower */
    Tensor *moments[2]; /* shards too */
    Tensor totals;
    Tensor pooled; /* two rows, for summing over ranks what clipping reads */
    int64_t *host_totals;
    SliceList held;   /* every shard of masters and moments here */
    SliceList owned;  /* those that this rank speaks for */
    SliceList frozen; /* those of the owned that no update passes over */
    Update *shard_updates;
    int shard_update_count;
    int64_t updates; /* steps that did not diverge */
} TrainState;

/* What the moments' tensors are filed under, as the weights are under WEIGHTS_GROUP. */
extern const char *const moment_groups[2];

StateBytes state_measure(const Placement *place, const Backend *backend, ShardMode mode);

/* The weights are left to be initialised or loaded. Free the pool on every rank at once. */
MUST_CHECK bool state_open(Pool *pool, const World *world, const Placement *place, Backend *backend, ShardMode mode,
                           TrainState *state, Error *error);

/* Each element is a function of the seed, its tensor's name and its global index. */
void state_initialise(TrainState *state, uint64_t seed);

/* Collective. Takes the weights from another model, for `part`: the state's model, perhaps without its last parameters.
 */
MUST_CHECK bool state_adopt(Pool *pool, Log *log, TrainState *state, const Model *part, ModelSource *source,
                            Error *error);

/* Makes the weights follow the masters, once those have been set. */
void state_publish(TrainState *state);

int64_t *state_total(const TrainState *state, int column);

/* Brings the totals to the host, and zeroes them on the device. */
const int64_t *state_take_totals(TrainState *state);

/* Adds the fingerprint of some of the owned slices to the totals. */
void state_add_fingerprint(TrainState *state, SliceList slices);

/* Collective: the sum over every element of the weights and moments, which is the same in every layout. */
uint64_t state_fingerprint(TrainState *state);

Patch slice_patch(const Slice *slice, uint64_t seed);

Label fingerprint_text(uint64_t fingerprint);
