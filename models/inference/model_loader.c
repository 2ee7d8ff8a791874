/* Verifies, allocates and reads the weights for inference. */
#include "models/inference/model_loader.h"

#include "models/inference/events.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/stores/panel_store.h"
#include "models/weights/stores/training_stores.h"
#include "models/weights/streaming/streaming_store.h"

static bool is_exact(const EngineConfig *config)
{
    return config->placement->numerics.choice == NUMERICS_EXACT;
}

bool model_loader_can_stream(const EngineConfig *config)
{
    return config->source && source_base(config->source)->container && is_exact(config);
}

/* That store shares the reading among the data-parallel ranks. */
static bool uses_training_store(const EngineConfig *config)
{
    return !is_exact(config) && !config->source->container && !config->placement->model->lora;
}

Weights *model_loader_alloc(Pool *pool, const InferencePlan *plan, Arena *arena)
{
    const EngineConfig *config = &plan->config;
    if (plan->offload) {
        StreamingConfig streaming = {
            .placement = config->placement,
            .source = config->source,
            .backend = config->backend,
            .plan = plan->offload,
            .log = config->log,
            .event_log = config->event_log,
        };
        return streaming_store_create(pool, streaming, arena);
    }
    if (!uses_training_store(config))
        return panel_store_create(pool, config->placement, config->source, arena);
    return &zero1_store_create(pool, config->placement, config->backend, arena)->weights;
}

int64_t model_loader_bytes(const InferencePlan *plan)
{
    Pool pool = {0};
    Arena arena = arena_create_dry_run();
    model_loader_alloc(&pool, plan, &arena);
    pool_free(&pool);
    return arena.peak;
}

/* Reads this rank's part into the store that model_loader_alloc chose. */
static bool weights_read(Pool *pool, const InferencePlan *plan, Weights *weights, Error *error)
{
    const EngineConfig *config = &plan->config;
    if (plan->offload)
        return streaming_store_start(pool, weights, error);
    if (!uses_training_store(config))
        return panel_store_load(config->placement, config->source, config->backend, weights->shards, NULL, error);
    SliceList slices = placement_weight_slices(pool, config->placement, weights->shards);
    return source_read(config->source, config->backend, slices, error);
}

bool model_loader_load(Pool *pool, const InferencePlan *plan, Weights **weights, Error *error)
{
    const EngineConfig *config = &plan->config;
    phase_event_write(plan, "verify");
    if (!source_verify(pool, config->log, config->world, config->source, error))
        return false;

    phase_event_write(plan, "load");
    Arena arena;
    bool ok = backend_reserve(pool, config->backend, model_loader_bytes(plan), &arena, error);
    if (!world_all_ok(config->world, ok, error))
        return false;
    Weights *store = model_loader_alloc(pool, plan, &arena);
    if (!world_all_ok(config->world, weights_read(pool, plan, store, error), error))
        return false;
    /* In the resident store each replica has read only its own shard, so an all-gather follows. */
    if (uses_training_store(config)) {
        TrainableWeights *resident = (TrainableWeights *)store;
        resident->publish(resident);
        resident->wait(resident);
    }
    *weights = store;
    return true;
}
