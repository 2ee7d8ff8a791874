/* One rank's share of what training keeps from step to step: weights, optimizer moments, and room for gradients. */
#pragma once

#include "core/number.h"
#include "models/nn/weights.h"
#include "models/training/step/gradients.h"
#include "models/weights/sources/source.h"

/* What is divided among the data ranks. */
typedef enum {
    SHARD_AUTO,
    SHARD_ZERO1, /* the moments, as in ZeRO-1 */
    SHARD_FSDP,  /* weights and gradients too, as in FSDP */
} ShardMode;

typedef struct {
    int64_t weights, gradients, moments;
    int64_t buffers; /* for what passes between data ranks */
} TrainStateBytes;

/* The columns of the row of integers in which kernels leave a step's totals. */
enum {
    TOTAL_LOSS,
    TOTAL_FINGERPRINT,
    TOTAL_CLIP_RESULT,
    TOTAL_SQUARES = TOTAL_CLIP_RESULT + sizeof(ClipResult) / sizeof(int64_t), /* clipping reads from here on */
    TOTAL_LOSS_OVERFLOW = TOTAL_SQUARES + SUM_SQUARES_LIMBS,
    TOTAL_OVERFLOWS, /* and one more for each further parameter */
};

/* This rank's shard of one logical tensor that learns. */
typedef struct {
    AdamwArgs args; /* without the verdict and the factors */
    bool has_weight_decay;
} ShardUpdate;

typedef struct {
    const World *world;
    const Placement *placement;
    Backend *backend;
    TrainableWeights *store;
    Gradients gradients;
    Tensor *master_weights; /* shards in floats, for each parameter: the weights' own, unless those are narrower */
    Tensor *moments[2];     /* shards too */
    Tensor totals;
    Tensor grad_norm_buffer; /* two rows, for summing over ranks what clipping reads */
    int64_t *host_totals;
    SliceList local_slices;  /* every shard of masters and moments here */
    SliceList owned_slices;  /* those that this rank speaks for */
    SliceList frozen_slices; /* those of the owned that no update passes over */
    ShardUpdate *shard_updates;
    int shard_update_count;
    int64_t optimizer_steps; /* steps that did not diverge */
} TrainState;

/* What the moments' tensors are filed under, as the weights are under WEIGHTS_GROUP. */
extern const char *const moment_groups[2];

TrainStateBytes train_state_measure(const Placement *place, const Backend *backend, ShardMode mode);

/* The weights are left to be initialised or loaded. Free the pool on every rank at once. */
MUST_CHECK bool train_state_open(Pool *pool, const World *world, const Placement *place, Backend *backend,
                                 ShardMode mode, TrainState *state, Error *error);

/* Each element is a function of the seed, its tensor's name and its global index. */
void train_state_init_weights(TrainState *state, uint64_t seed);

/* Collective. Takes the weights from another model, for `part`: the state's model, perhaps without its last parameters.
 */
MUST_CHECK bool train_state_load_pretrained(Pool *pool, Log *log, TrainState *state, const Model *part,
                                            ModelSource *source, Error *error);

/* Makes the weights follow the masters, once those have been set. */
void train_state_publish_weights(TrainState *state);

int64_t *train_state_total(const TrainState *state, int column);

/* Brings the totals to the host, and zeroes them on the device. */
const int64_t *train_state_download_totals(TrainState *state);

/* Adds the fingerprint of some of the owned slices to the totals. */
void train_state_add_fingerprint(TrainState *state, SliceList slices);

/* Collective: the sum over every element of the weights and moments, which is the same in every layout. */
uint64_t train_state_fingerprint(TrainState *state);

TensorRegion slice_patch(const Slice *slice, uint64_t seed);

NumberText fingerprint_text(uint64_t fingerprint);
