#include "models/training/planner/layouts.h"

#include "data/batch_sampler.h"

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
    MAX_CHOSEN_LAPS = 8,
};

static bool layout_refuse(const PlannerInput *setting, const char *key, Error *error)
{
    recipe_locate_parallel_error(setting->recipe, setting->stage, key, error);
    return false;
}

static bool ranks_refuse(const PlannerInput *setting, MeshShape shape, bool data_is_open, Error *error)
{
    Pool pool = {0};
    long long needed = mesh_shape_world_size(shape);
    const char *axes =
        pool_format(&pool, "tensor %lld x pipeline %lld", (long long)shape.tensor, (long long)shape.pipeline);
    if (shape.context > 1)
        axes = pool_format(&pool, "%s x context %lld", axes, (long long)shape.context);
    if (!data_is_open)
        axes = pool_format(&pool, "data %lld x %s", (long long)shape.data, axes);
    error_set(error, ERROR_INPUT, "%s needs %s%lld ranks and this job has %d; use mpirun -n %lld, or change parallel",
              axes, data_is_open ? "a multiple of " : "", data_is_open ? needed / shape.data : needed,
              setting->resources->world_size, needed);
    pool_free(&pool);
    return layout_refuse(setting, NULL, error);
}

/* Finds the fault in the layout that gives all spare ranks to the first open axis. */
static bool mesh_refuse(const PlannerInput *setting, MeshShape asked, Error *error)
{
    const Model *model = setting->model;
    MeshShape shape = asked;
    int64_t *open = !asked.data       ? &shape.data
                    : !asked.pipeline ? &shape.pipeline
                    : !asked.tensor   ? &shape.tensor
                    : !asked.context  ? &shape.context
                                      : NULL;
    if (open)
        *open = setting->resources->world_size / mesh_shape_world_size(asked);
    shape = mesh_shape_with_defaults(shape);
    if (!placement_check_tensor(model, shape.tensor, error))
        return layout_refuse(setting, "tensor", error);
    if (!placement_check_context(model, shape, error))
        return layout_refuse(setting, "context", error);
    if (!placement_check_pipeline(model, shape.pipeline, error))
        return layout_refuse(setting, "pipeline", error);
    if (shape.pipeline > 1 && !placement_check_virtual_stages(model, shape, error))
        return layout_refuse(setting, "interleave", error);
    return ranks_refuse(setting, shape, !asked.data, error);
}

static ExecutorConfig workload_of(const PlannerInput *setting, ParallelConfig parallel, int64_t most_tokens)
{
    const CurriculumStage *stage = setting->stage;
    int64_t share = ceil_div(stage->batch_size, parallel.mesh.data);
    int64_t most = parallel.micro_batch_size;
    if (most == AUTOMATIC) {
        most = max_i64(1, most_tokens * parallel.mesh.context / max_i64(stage->sequence_length, stage->encoder_length));
        most = ceil_div(share, ceil_div(share, most));
    }
    most = min_i64(most, share);
    int64_t vocabulary = setting->model->vocab_size;
    int64_t chunk = setting->resources->hardware.device == HARDWARE_CUDA
                        ? most_tokens * GPU_CHUNK_LOGITS / GPU_MICRO_BATCH_TOKENS
                        : CPU_CHUNK_LOGITS;
    int64_t blocks = min_i64(max_i64(1, chunk / vocabulary / GRADIENT_BLOCK_ROWS),
                             ceil_div(most * stage->sequence_length, GRADIENT_BLOCK_ROWS));
    return (ExecutorConfig){.shape = stage_batch_shape(stage, &setting->recipe->data),
                            .micro_batch_size = most,
                            .activation_checkpointing = parallel.activation_checkpointing == ACTIVATION_CHECKPOINT_FULL,
                            .chunk_logits = blocks * GRADIENT_BLOCK_ROWS * vocabulary};
}

static LayoutFamily ladder_create(Pool *pool, const PlannerInput *setting, ParallelConfig parallel)
{
    const HardwareProfile *hardware = &setting->resources->hardware;
    int64_t most = hardware->device == HARDWARE_CUDA
                       ? GPU_MICRO_BATCH_TOKENS
                       : max_i64(CPU_MICRO_BATCH_TOKENS, CPU_THREAD_TOKENS * hardware->threads);
    LayoutFamily ladder = {0};
    ExecutorConfig last = {0};
    for (int64_t tokens = most; tokens > 0; tokens /= 2) {
        TrainLayout rung = {parallel, workload_of(setting, parallel, tokens)};
        rung.parallel.micro_batch_size = rung.executor.micro_batch_size;
        if (rung.executor.micro_batch_size != last.micro_batch_size || rung.executor.chunk_logits != last.chunk_logits)
            POOL_APPEND(pool, ladder.items, ladder.count, rung);
        last = rung.executor;
    }
    return ladder;
}

static bool allows(int64_t asked, int64_t value)
{
    return asked == AUTOMATIC || asked == value;
}

static void mesh_add(Pool *pool, const PlannerInput *setting, ParallelConfig asked, MeshShape shape,
                     LayoutFamilies *ladders)
{
    ShardMode most_sharded = asked.shard || shape.data * shape.context > 1 ? SHARD_FSDP : SHARD_ZERO1;
    for (ActivationCheckpointMode recompute = ACTIVATION_CHECKPOINT_NONE; recompute <= ACTIVATION_CHECKPOINT_FULL;
         recompute++)
        for (ShardMode shard = SHARD_ZERO1; shard <= most_sharded; shard++)
            if (allows(asked.activation_checkpointing, recompute) && allows(asked.shard, shard))
                POOL_APPEND(pool, ladders->items, ladders->count,
                            ladder_create(pool, setting,
                                          (ParallelConfig){.mesh = shape,
                                                           .micro_batch_size = asked.micro_batch_size,
                                                           .shard = shard,
                                                           .activation_checkpointing = recompute}));
}

static void splits_add(Pool *pool, const PlannerInput *setting, ParallelConfig asked, MeshShape shape,
                       LayoutFamilies *ladders)
{
    shape.split = asked.mesh.split ? asked.mesh.split : LAYER_SPLIT_EVEN;
    mesh_add(pool, setting, asked, shape, ladders);
    shape.split = LAYER_SPLIT_BALANCED;
    if (asked.mesh.split == LAYER_SPLIT_AUTO && placement_can_balance(setting->model, shape))
        mesh_add(pool, setting, asked, shape, ladders);
}

static void pipelines_add(Pool *pool, const PlannerInput *setting, ParallelConfig asked, MeshShape shape,
                          LayoutFamilies *ladders)
{
    int64_t blocks = setting->model->layer_count;
    int64_t rest = setting->resources->world_size / (shape.tensor * shape.context);
    for (shape.pipeline = 1; shape.pipeline <= min_i64(blocks, rest); shape.pipeline++) {
        shape.data = rest / shape.pipeline;
        if (rest % shape.pipeline || !allows(asked.mesh.pipeline, shape.pipeline) ||
            !allows(asked.mesh.data, shape.data))
            continue;
        /* One rank has no laps to make. */
        int64_t laps = shape.pipeline == 1 ? 1 : asked.mesh.virtual_stages;
        int64_t most = min_i64(blocks / shape.pipeline, laps ? laps : MAX_CHOSEN_LAPS);
        for (shape.virtual_stages = max_i64(1, laps); shape.virtual_stages <= most; shape.virtual_stages++)
            splits_add(pool, setting, asked, shape, ladders);
    }
}

bool layouts_enumerate(Pool *pool, const PlannerInput *setting, LayoutFamilies *ladders, Error *error)
{
    ParallelConfig asked = recipe_parallel(setting->recipe, setting->stage);
    int64_t leaves = setting->model->leaves;
    *ladders = (LayoutFamilies){0};
    for (int64_t context = 1; context <= leaves; context++)
        for (int64_t tensor = 1; tensor * context <= leaves; tensor++)
            if (allows(asked.mesh.tensor, tensor) && allows(asked.mesh.context, context) &&
                setting->resources->world_size % (tensor * context) == 0)
                pipelines_add(pool, setting, asked, (MeshShape){.tensor = tensor, .context = context}, ladders);
    return ladders->count || mesh_refuse(setting, asked.mesh, error);
}
