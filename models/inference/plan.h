/* The plan for inference. From what the caller asks for (EngineConfig) it chooses the batch limits, the size of the KV
 * cache and which weights to offload, so that all fit into each rank's memory (InferencePlan). Planning reads no
 * weights and allocates no device memory, so a dry run can plan for hardware that is not there.
 *
 * A program then calls model_loader_load, and engine_open or scorer_open. */
#pragma once

#include "core/io/event_log.h"
#include "models/inference/engine/scheduled_batch.h"
#include "models/weights/sources/source.h"
#include "models/weights/streaming/offload_plan.h"

typedef enum {
    TASK_GENERATE, /* for an Engine */
    TASK_LOGITS,   /* for a Scorer that returns the logits of every token */
    TASK_LOSS,     /* for a Scorer that sums the loss */
} InferenceTask;

typedef struct {
    InferenceTask task;

    /* Where the model runs. */
    const World *world;
    const Placement *placement;
    Backend *backend;
    Log *log;
    EventLog *event_log; /* or NULL */
    /* Its weights must have been matched. With NULL the caller has the weights in memory already, as a trainer does,
     * and the plan leaves them out. */
    const ModelSource *source;

    /* The plan chooses any of these four that is 0. A scorer must give `max_model_len`, and no other. They hold for
     * each data-parallel rank. */
    int64_t max_model_len;          /* of a prompt and its output together, and of an input for cross-attention */
    int64_t max_num_seqs;           /* the sequences that run at once; further ones wait */
    int64_t max_num_batched_tokens; /* in one step, which bounds how long a prefill holds up the decodes */
    int64_t kv_cache_tokens;

    int64_t memory_budget; /* the most bytes that a rank may use; 0 for all that it has */
    int64_t host_reserve;  /* within the budget, what the caller will still allocate on the host */

    /* These are for an engine. */
    const EngineExtension *extension; /* lets requests bring a custom input; or NULL */
    double interactive_share;         /* of the engine, beside background requests (engine/priority.h) */

    /* Memory that the caller does not need while the engine steps. If the KV cache and the activations fit into it,
     * they take no other. The caller must reset the prefix cache before it uses the memory again. */
    Arena workspace;

    /* This is for a scorer: the rows of all the encoder inputs of one sequence. */
    int64_t max_encoder_rows;
} EngineConfig;

/* One rank's memory, in bytes. If the plan fits, the first five add up to `limit`. */
typedef struct {
    int64_t working_set; /* the process, the activations and the batches */
    int64_t resident;    /* the weights that stay in memory */
    int64_t staging;     /* the buffers through which offloaded weights are streamed */
    int64_t cache;       /* the KV cache and the expert cache */
    int64_t headroom;    /* for what cannot be planned */
    int64_t limit;       /* the memory budget, or else all that the rank has */

    int64_t process;   /* the part of `working_set` that the process had before the model */
    int64_t kv_cache;  /* the part of `cache` that holds keys and values */
    int64_t unplanned; /* the part of `headroom` beyond its minimum */

    int64_t streamed;   /* read from the disk in every step, besides experts and embedding rows */
    int64_t min_budget; /* the least memory in which every rank could run with these limits and this KV cache */
    bool fits;          /* on every rank */
} MemoryBreakdown;

typedef struct {
    EngineConfig config; /* with every limit filled in */
    BatchLimits batch_limits;
    int64_t kv_blocks;
    const OffloadPlan *offload; /* NULL unless the weights can be streamed from a container */
    MemoryBreakdown memory;
} InferencePlan;

/* Collective. It fails only if the config contradicts itself or the model. If the memory is too small, the plan has
 * the lowest limits that the config allows, and `memory.fits` is false. */
MUST_CHECK bool inference_plan_create(Pool *pool, EngineConfig config, InferencePlan *plan, Error *error);

/* Plans an engine for a trainer, which has the weights already, in any layout, and has chosen all four limits. It is
 * not collective, and reads neither the config's world nor its source. Of `memory` it sets `working_set` and
 * `kv_cache`. */
MUST_CHECK bool inference_plan_for_trainer(Pool *pool, EngineConfig config, InferencePlan *plan, Error *error);
