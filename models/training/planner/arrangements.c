#include "models/training/planner/arrangements.h"

#include "data/sampler.h"

enum {
    /* Enough rows to repay packing each weight, and few enough that a unit's activations stay in cache. */
    CPU_MICRO_BATCH_TOKENS = 1024,
    /* More threads need more sequences, since attention gives each a head of one. */
    CPU_THREAD_TOKENS = 512,
    /* A GPU needs far more rows to fill it. Each chunk of logits also rereads the head's whole gradient. */
    GPU_MICRO_BATCH_TOKENS = 16384,
    CPU_CHUNK_LOGITS = 2 * MIB,
    GPU_CHUNK_LOGITS = 1 * GIB,
    /* Each further lap saves less idle time, and costs as many messages. */
    MOST_CHOSEN_LAPS = 8,
};

static bool layout_refuse(const Setting *setting, const char *key, Error *error)
{
    recipe_locate_parallel(setting->recipe, setting->stage, key, error);
    return false;
}

static bool ranks_refuse(const Setting *setting, MeshShape shape, bool data_is_open, Error *error)
{
    Pool pool = {0};
    long long needed = mesh_shape_ranks(shape);
    const char *axes =
        pool_format(&pool, "tensor %lld x pipeline %lld", (long long)shape.tensor, (long long)shape.pipeline);
    if (shape.context > 1)
        axes = pool_format(&pool, "%s x context %lld", axes, (long long)shape.context);
    if (!data_is_open)
        axes = pool_format(&pool, "data %lld x %s", (long long)shape.data, axes);
    error_set(error, ERROR_INPUT, "%s needs %s%lld ranks and this job has %d; use mpirun -n %lld, or change parallel",
              axes, data_is_open ? "a multiple of " : "", data_is_open ? needed / shape.data : needed,
              setting->resources->ranks, needed);
    pool_free(&pool);
    return layout_refuse(setting, NULL, error);
}

/* Finds the fault in the layout that gives all spare ranks to the first open axis. */
static bool mesh_refuse(const Setting *setting, MeshShape asked, Error *error)
{
    const Model *model = setting->model;
    MeshShape shape = asked;
    int64_t *open = !asked.data       ? &shape.data
                    : !asked.pipeline ? &shape.pipeline
                    : !asked.tensor   ? &shape.tensor
                    : !asked.context  ? &shape.context
                                      : NULL;
    if (open)
        *open = setting->resources->ranks / mesh_shape_ranks(asked);
    shape = mesh_shape_filled(shape);
    if (!placement_check_tensor(model, shape.tensor, error))
        return layout_refuse(setting, "tensor", error);
    if (!placement_check_context(model, shape, error))
        return layout_refuse(setting, "context", error);
    if (!placement_check_pipeline(model, shape.pipeline, error))
        return layout_refuse(setting, "pipeline", error);
    if (shape.pipeline > 1 && !placement_check_laps(model, shape, error))
        return layout_refuse(setting, "interleave", error);
    return ranks_refuse(setting, shape, !asked.data, error);
}

static Workload workload_of(const Setting *setting, Parallel parallel, int64_t most_tokens)
{
    const Stage *stage = setting->stage;
    int64_t share = divide_up(stage->batch_size, parallel.ranks.data);
    int64_t most = parallel.micro_batch;
    if (most == AUTOMATIC) {
        most =
            max_i64(1, most_tokens * parallel.ranks.context / max_i64(stage->sequence_length, stage->encoder_length));
        most = divide_up(share, divide_up(share, most));
    }
    most = min_i64(most, share);
    int64_t vocabulary = setting->model->vocabulary;
    int64_t chunk = setting->resources->hardware.device == HARDWARE_CUDA
                        ? most_tokens * GPU_CHUNK_LOGITS / GPU_MICRO_BATCH_TOKENS
                        : CPU_CHUNK_LOGITS;
    int64_t blocks =
        min_i64(max_i64(1, chunk / vocabulary / BLOCK_ROWS), divide_up(most * stage->sequence_length, BLOCK_ROWS));
    return (Workload){stage_shape(stage, &setting->recipe->data), most, parallel.recompute == RECOMPUTE_FULL,
                      blocks * BLOCK_ROWS * vocabulary};
}

static Ladder ladder_create(Pool *pool, const Setting *setting, Parallel parallel)
{
    const Hardware *hardware = &setting->resources->hardware;
    int64_t most = hardware->device == HARDWARE_CUDA
                       ? GPU_MICRO_BATCH_TOKENS
                       : max_i64(CPU_MICRO_BATCH_TOKENS, CPU_THREAD_TOKENS * hardware->threads);
    Ladder ladder = {0};
    Workload last = {0};
    for (int64_t tokens = most; tokens > 0; tokens /= 2) {
        Arrangement rung = {parallel, workload_of(setting, parallel, tokens)};
        rung.parallel.micro_batch = rung.workload.micro_batch;
        if (rung.workload.micro_batch != last.micro_batch || rung.workload.chunk_logits != last.chunk_logits)
            POOL_APPEND(pool, ladder.items, ladder.count, rung);
        last = rung.workload;
    }
    return ladder;
}

static bool allows(int64_t asked, int64_t value)
{
    return asked == AUTOMATIC || asked == value;
}

static void mesh_add(Pool *pool, const Setting *setting, Parallel asked, MeshShape shape, Ladders *ladders)
{
    ShardMode most_sharded = asked.shard || shape.data * shape.context > 1 ? SHARD_FULL : SHARD_OPTIMIZER;
    for (RecomputeMode recompute = RECOMPUTE_NONE; recompute <= RECOMPUTE_FULL; recompute++)
        for (ShardMode shard = SHARD_OPTIMIZER; shard <= most_sharded; shard++)
            if (allows(asked.recompute, recompute) && allows(asked.shard, shard))
                POOL_APPEND(pool, ladders->items, ladders->count,
                            ladder_create(pool, setting, (Parallel){shape, asked.micro_batch, shard, recompute}));
}

static void splits_add(Pool *pool, const Setting *setting, Parallel asked, MeshShape shape, Ladders *ladders)
{
    shape.split = asked.ranks.split ? asked.ranks.split : SPLIT_EVEN;
    mesh_add(pool, setting, asked, shape, ladders);
    shape.split = SPLIT_BALANCED;
    if (asked.ranks.split == SPLIT_AUTO && placement_can_balance(setting->model, shape))
        mesh_add(pool, setting, asked, shape, ladders);
}

static void pipelines_add(Pool *pool, const Setting *setting, Parallel asked, MeshShape shape, Ladders *ladders)
{
    int64_t blocks = setting->model->block_count;
    int64_t rest = setting->resources->ranks / (shape.tensor * shape.context);
    for (shape.pipeline = 1; shape.pipeline <= min_i64(blocks, rest); shape.pipeline++) {
        shape.data = rest / shape.pipeline;
        if (rest % shape.pipeline || !allows(asked.ranks.pipeline, shape.pipeline) ||
            !allows(asked.ranks.data, shape.data))
            continue;
        /* One rank has no laps to make. */
        int64_t laps = shape.pipeline == 1 ? 1 : asked.ranks.laps;
        int64_t most = min_i64(blocks / shape.pipeline, laps ? laps : MOST_CHOSEN_LAPS);
        for (shape.laps = max_i64(1, laps); shape.laps <= most; shape.laps++)
            splits_add(pool, setting, asked, shape, ladders);
    }
}

bool arrangements_list(Pool *pool, const Setting *setting, Ladders *ladders, Error *error)
{
    Parallel asked = recipe_parallel(setting->recipe, setting->stage);
    int64_t leaves = setting->model->leaves;
    *ladders = (Ladders){0};
    for (int64_t context = 1; context <= leaves; context++)
        for (int64_t tensor = 1; tensor * context <= leaves; tensor++)
            if (allows(asked.ranks.tensor, tensor) && allows(asked.ranks.context, context) &&
                setting->resources->ranks % (tensor * context) == 0)
                pipelines_add(pool, setting, asked, (MeshShape){.tensor = tensor, .context = context}, ladders);
    return ladders->count || mesh_refuse(setting, asked.ranks, error);
}
