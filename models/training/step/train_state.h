/* One rank's part of what training keeps from step to step: the weights, the optimizer's moments and the gradients.
 *
 * Fast numerics are mixed precision: passes read bf16 weights, and AdamW updates fp32 master weights, from which those
 * are rounded. In exact numerics the weights are fp32 and are their own masters.
 *
 * LoRA's base lies in the same store, in its stored type, but is no part of the state: it has no master weights, and is
 * in no checkpoint or fingerprint. */
#pragma once

#include "core/number.h"
#include "models/nn/weights.h"
#include "models/training/step/gradients.h"
#include "models/weights/sources/source.h"

/* What is sharded over the data-parallel ranks. It is the recipe's `parallel.shard`. */
typedef enum {
    SHARD_AUTO,
    SHARD_ZERO1, /* "optimizer", or ZeRO-1: only the moments and the master weights */
    SHARD_FSDP,  /* "full", or FSDP (ZeRO-3): the weights and the gradients too */
} ShardMode;

typedef struct {
    int64_t weights, gradients;
    int64_t moments;   /* with any master weights */
    int64_t buffers;   /* for the all-gathers and reduce-scatters */
    int64_t reference; /* what a reference model takes, in the curriculum stages that have one */
} TrainStateBytes;

/* Kernels leave a step's results in one row of int64 on the device, the totals. These are its columns. */
enum {
    TOTAL_LOSS,
    TOTAL_FINGERPRINT,
    TOTAL_CLIP_RESULT,
    /* Gradient clipping reads the columns from here on. This one begins the gradients' sum of squares. */
    TOTAL_SQUARES = TOTAL_CLIP_RESULT + sizeof(ClipResult) / sizeof(int64_t),
    TOTAL_LOSS_OVERFLOW = TOTAL_SQUARES + SUM_SQUARES_LIMBS,
    TOTAL_OVERFLOWS, /* one column for each parameter: 0, or one more than the index of an element that overflowed */
};

/* The AdamW call for this rank's shard of one trainable tensor. */
typedef struct {
    AdamwArgs args; /* without `clip` and `factors`, which each step supplies */
    bool has_weight_decay;
} ShardUpdate;

/* reference_model.h manages this. */
typedef struct {
    Weights *weights; /* NULL unless the curriculum stage's objective needs a reference */
    TrainableWeights *store;
    Pool pool;
} ReferenceModel;

typedef struct {
    const World *world;
    const Placement *placement;
    Backend *backend;

    TrainableWeights *store;
    Gradients gradients;
    Tensor *master_weights;  /* [parameter]: this rank's fp32 shards; the store's own shards if those are fp32 */
    Tensor *moments[2];      /* [parameter]: this rank's shards of Adam's first and second moments */
    int64_t optimizer_steps; /* since the optimizer started afresh, without those that diverged */
    ShardUpdate *shard_updates;
    int shard_update_count;
    ReferenceModel reference;

    Tensor row_scales; /* see Pass; absent unless the base has int8 weights */

    Tensor totals;           /* [1, TOTAL_OVERFLOWS + parameters] */
    Tensor grad_norm_buffer; /* [2, the totals that clipping reads]: their all-reduce, and its receive buffer */
    int64_t *host_totals;

    /* The master weights and moments, as slices of named tensors. Some exist on several ranks, such as a norm's weight
     * under tensor parallelism, but each has one owner, which saves it and counts it in the fingerprint. */
    SliceList local_slices;  /* all on this rank */
    SliceList owned_slices;  /* those that this rank owns */
    SliceList frozen_slices; /* the owned ones that the optimizer does not touch */
    SliceList saved_slices;  /* the owned ones and those of any reference, which the fingerprint leaves out */
} TrainState;

/* The prefixes of the moments' names in a checkpoint, as WEIGHTS_GROUP is the weights'. */
extern const char *const moment_groups[2];

/* Returns the device memory that train_state_open would allocate. */
TrainStateBytes train_state_measure(const Placement *placement, const Backend *backend, ShardMode mode);

/* The weights are left to be initialized or loaded. Free the pool on every rank at once. */
MUST_CHECK bool train_state_open(Pool *pool, const World *world, const Placement *placement, Backend *backend,
                                 ShardMode mode, TrainState *state, Error *error);

/* Each element is a function of the seed, its tensor's name and its global index, and so not of the layout. */
void train_state_init_weights(TrainState *state, uint64_t seed);

/* Collective. Loads the master weights of `part` from `source`, which is matched and verified. `part` is the state's
 * model, perhaps without its last parameters. */
MUST_CHECK bool train_state_load_pretrained(TrainState *state, const Model *part, const ModelSource *source,
                                            Error *error);

/* Collective. Loads LoRA's base from such a source. Call it once, before any pass. */
MUST_CHECK bool train_state_load_base(TrainState *state, const ModelSource *source, Error *error);

/* Call this after writing to the master weights. It makes later passes see them. */
void train_state_publish_weights(TrainState *state);

/* Makes AdamW start afresh: without moments, and with its bias correction from step 1. */
void train_state_reset_optimizer(TrainState *state);

/* Returns the device address of one column of the totals. */
int64_t *train_state_total(const TrainState *state, int column);

/* Waits for the device, returns a copy of the totals on the host, and zeroes them on the device. */
const int64_t *train_state_download_totals(TrainState *state);

/* Adds the fingerprint of some of the owned slices to the totals. */
void train_state_add_fingerprint(TrainState *state, SliceList slices);

/* Collective. Returns the fingerprint of all weights and moments, which is the same in every layout. */
uint64_t train_state_fingerprint(TrainState *state);

/* Returns a slice as the kernels take it, with a random key made from the seed and the slice's name. */
TensorRegion slice_region(const Slice *slice, uint64_t seed);

/* Returns the 16 hexadecimal digits that metrics and manifests hold. */
NumberText fingerprint_text(uint64_t fingerprint);
