/* The search space, from the outside in: context, tensor, pipeline and data parallelism; HSDP, expert and sequence
 * parallelism; virtual stages and the split of the layers; activation checkpointing and ZeRO-1 or FSDP; and the
 * micro-batch size. The placement_check functions alone say which meshes a model allows. */
#include "models/training/planner/layouts.h"

#include "data/batch_sampler.h"

enum {
    /* This is enough rows to repay packing each weight, and few enough that a unit's activations stay in cache. */
    CPU_MICRO_BATCH_TOKENS = 1024,
    /* More threads need more sequences, since attention gives each thread one head of one sequence. */
    CPU_TOKENS_PER_THREAD = 512,
    /* A GPU needs far more rows to fill it. Each chunk of logits also rereads the head's whole gradient. */
    GPU_MICRO_BATCH_TOKENS = 16384,
    CPU_CHUNK_LOGITS = 2 * MIB,
    GPU_CHUNK_LOGITS = 1 * GIB,
    /* Each further virtual stage shrinks the pipeline bubble by less, and costs as many messages. */
    MAX_AUTO_VIRTUAL_STAGES = 8,
};

typedef struct {
    Pool *pool;
    const PlannerInput *input;
    int64_t *divisors; /* of the world size, which every axis must divide */
    int divisor_count;
    MeshShapes meshes;
    Error ignored;
} MeshEnumeration;

static bool is_allowed(int64_t asked, int64_t value)
{
    return asked == AUTOMATIC || asked == value;
}

static int64_t stage_longest_sequence(const CurriculumStage *stage)
{
    return max_i64(stage->sequence_length, stage->encoder_length);
}

/* Context parallelism deals out whole gradient blocks. */
static int64_t max_busy_context_ranks(const CurriculumStage *stage)
{
    return ceil_div(stage_longest_sequence(stage), GRADIENT_BLOCK_ROWS);
}

int64_t layout_idle_ranks(const CurriculumStage *stage, MeshShape mesh)
{
    int64_t busy = min_i64(mesh.data, stage_sequences(stage)) * min_i64(mesh.context, max_busy_context_ranks(stage));
    return (mesh.data * mesh.context - busy) * mesh.tensor * mesh.pipeline;
}

/* With one tensor-parallel rank `sequence` has no effect. */
static void sequence_options_enumerate(MeshEnumeration *enumeration, MeshShape shape)
{
    static const Toggle options[] = {TOGGLE_OFF, TOGGLE_ON};
    const PlannerInput *input = enumeration->input;
    Toggle asked = shape.tensor == 1 ? TOGGLE_OFF : input->asked.mesh.sequence;
    for (int i = 0; i < COUNT_OF(options); i++) {
        shape.sequence = options[i];
        if (is_allowed(asked, shape.sequence))
            POOL_APPEND(enumeration->pool, enumeration->meshes.items, enumeration->meshes.count, shape);
    }
}

static void experts_enumerate(MeshEnumeration *enumeration, MeshShape shape)
{
    const PlannerInput *input = enumeration->input;
    for (int i = 0; i < enumeration->divisor_count; i++) {
        shape.expert = enumeration->divisors[i];
        if (is_allowed(input->asked.mesh.expert, shape.expert) && mesh_shape_shard_ranks(shape) % shape.expert == 0 &&
            placement_check_expert(input->model, shape, &enumeration->ignored))
            sequence_options_enumerate(enumeration, shape);
    }
}

static void replicas_enumerate(MeshEnumeration *enumeration, MeshShape shape)
{
    for (int i = 0; i < enumeration->divisor_count && enumeration->divisors[i] <= shape.data; i++) {
        shape.replicate = enumeration->divisors[i];
        if (is_allowed(enumeration->input->asked.mesh.replicate, shape.replicate) &&
            placement_check_replicate(shape, &enumeration->ignored))
            experts_enumerate(enumeration, shape);
    }
}

/* Divides the ranks that tensor and context parallelism leave between the pipeline and the data axis. */
static void pipelines_enumerate(MeshEnumeration *enumeration, MeshShape shape)
{
    const PlannerInput *input = enumeration->input;
    int64_t remaining = input->resources->world_size / (shape.tensor * shape.context);
    for (int i = 0; i < enumeration->divisor_count; i++) {
        shape.pipeline = enumeration->divisors[i];
        shape.data = remaining / shape.pipeline;
        if (remaining % shape.pipeline == 0 && is_allowed(input->asked.mesh.pipeline, shape.pipeline) &&
            is_allowed(input->asked.mesh.data, shape.data) &&
            placement_check_pipeline(input->model, shape.pipeline, &enumeration->ignored) &&
            layout_virtual_stages(input, shape).count)
            replicas_enumerate(enumeration, shape);
    }
}

static void tensors_enumerate(MeshEnumeration *enumeration, int64_t context)
{
    const PlannerInput *input = enumeration->input;
    for (int i = 0; i < enumeration->divisor_count; i++) {
        MeshShape shape = {.tensor = enumeration->divisors[i], .context = context};
        if (input->resources->world_size % (shape.tensor * context) == 0 &&
            is_allowed(input->asked.mesh.tensor, shape.tensor) &&
            placement_check_tensor(input->model, shape.tensor, &enumeration->ignored) &&
            placement_check_context(input->model, shape, &enumeration->ignored))
            pipelines_enumerate(enumeration, shape);
    }
}

MeshShapes meshes_enumerate(Pool *pool, const PlannerInput *input)
{
    MeshEnumeration enumeration = {.pool = pool, .input = input};
    for (int64_t divisor = 1; divisor <= input->resources->world_size; divisor++)
        if (input->resources->world_size % divisor == 0)
            POOL_APPEND(pool, enumeration.divisors, enumeration.divisor_count, divisor);

    MeshShape asked = input->asked.mesh;
    /* Ranks that can get no position are no better off on the context axis than on the data axis. */
    bool avoids_idle_context = asked.context == AUTOMATIC && asked.data == AUTOMATIC;
    for (int i = 0; i < enumeration.divisor_count; i++) {
        int64_t context = enumeration.divisors[i];
        if (avoids_idle_context && context > max_busy_context_ranks(input->stage) && enumeration.meshes.count)
            break;
        if (is_allowed(asked.context, context))
            tensors_enumerate(&enumeration, context);
    }
    return enumeration.meshes;
}

/* Every virtual stage needs a layer. Without pipeline parallelism `interleave` has no effect. */
Range layout_virtual_stages(const PlannerInput *input, MeshShape mesh)
{
    int64_t asked = mesh.pipeline == 1 ? 1 : input->asked.mesh.virtual_stages;
    Range wanted = asked == AUTOMATIC ? (Range){1, MAX_AUTO_VIRTUAL_STAGES} : (Range){asked, 1};
    return range_intersect(wanted, (Range){1, input->model->layer_count / mesh.pipeline});
}

/* Unless the recipe sets it, the size is what spreads a rank's sequences evenly over the fewest micro-batches of about
 * `token_budget` tokens. */
static int64_t micro_batch_sequences_choose(const PlannerInput *input, MeshShape mesh, int64_t token_budget)
{
    int64_t local_sequences = ceil_div(stage_sequences(input->stage), mesh.data);
    if (input->asked.micro_batch_size != AUTOMATIC)
        return min_i64(input->asked.micro_batch_size, local_sequences);
    int64_t max_sequences = max_i64(1, token_budget * mesh.context / stage_longest_sequence(input->stage));
    int64_t micro_batches = ceil_div(local_sequences, max_sequences);
    return ceil_div(local_sequences, micro_batches);
}

/* A chunk of logits is whole gradient blocks: at least one, and no more than a micro-batch has. It affects the bits of
 * fast numerics, and older runs did not record it, so layout_restore relies on these sizes staying as they are. */
static MicroBatchSize micro_batch_size_choose(const PlannerInput *input, MeshShape mesh, int64_t token_budget)
{
    int64_t sequences = micro_batch_sequences_choose(input, mesh, token_budget);
    int64_t max_logits = CPU_CHUNK_LOGITS;
    if (input->resources->hardware.device == HARDWARE_CUDA)
        max_logits = token_budget * GPU_CHUNK_LOGITS / GPU_MICRO_BATCH_TOKENS;
    int64_t logits_per_block = GRADIENT_BLOCK_ROWS * input->model->vocab_size;
    int64_t micro_batch_blocks = ceil_div(sequences * input->stage->sequence_length, GRADIENT_BLOCK_ROWS);
    int64_t blocks = min_i64(max_i64(1, max_logits / logits_per_block), micro_batch_blocks);
    return (MicroBatchSize){sequences, blocks * logits_per_block};
}

static int64_t best_token_budget(const HardwareProfile *hardware)
{
    if (hardware->device == HARDWARE_CPU)
        return max_i64(CPU_MICRO_BATCH_TOKENS, CPU_TOKENS_PER_THREAD * hardware->threads);
    return GPU_MICRO_BATCH_TOKENS;
}

/* It starts from the micro-batch that suits the device best, and halves its tokens again and again. */
static void sizes_enumerate(Pool *pool, const PlannerInput *input, MeshShape mesh, MeshLayouts *layouts)
{
    MicroBatchSize previous = {0};
    for (int64_t token_budget = best_token_budget(&input->resources->hardware); token_budget > 0; token_budget /= 2) {
        MicroBatchSize size = micro_batch_size_choose(input, mesh, token_budget);
        if (size.sequences != previous.sequences || size.chunk_logits != previous.chunk_logits)
            POOL_APPEND(pool, layouts->sizes, layouts->size_count, size);
        previous = size;
    }
}

static void memory_options_enumerate(Pool *pool, ParallelConfig asked, MeshShape mesh, MeshLayouts *layouts)
{
    static const ActivationCheckpointMode modes[] = {ACTIVATION_CHECKPOINT_NONE, ACTIVATION_CHECKPOINT_SELECTIVE,
                                                     ACTIVATION_CHECKPOINT_FULL};
    /* With one shard FSDP is no different from ZeRO-1, so it is listed only if the recipe names it. */
    bool lists_fsdp = asked.shard != SHARD_AUTO || mesh_shape_shard_ranks(mesh) > 1;
    for (int i = 0; i < COUNT_OF(modes); i++) {
        if (!is_allowed(asked.activation_checkpointing, modes[i]))
            continue;
        ParallelConfig config = {.mesh = mesh, .shard = SHARD_ZERO1, .activation_checkpointing = modes[i]};
        if (is_allowed(asked.shard, SHARD_ZERO1))
            POOL_APPEND(pool, layouts->configs, layouts->config_count, config);
        config.shard = SHARD_FSDP;
        if (lists_fsdp && is_allowed(asked.shard, SHARD_FSDP))
            POOL_APPEND(pool, layouts->configs, layouts->config_count, config);
    }
}

MeshLayouts layouts_enumerate(Pool *pool, const PlannerInput *input, MeshShape mesh)
{
    MeshLayouts layouts = {0};
    LayerSplit asked_split = input->asked.mesh.split;
    Range stages = layout_virtual_stages(input, mesh);
    for (mesh.virtual_stages = stages.first; mesh.virtual_stages < range_end(stages); mesh.virtual_stages++) {
        mesh.split = asked_split == LAYER_SPLIT_AUTO ? LAYER_SPLIT_EVEN : asked_split;
        memory_options_enumerate(pool, input->asked, mesh, &layouts);
        mesh.split = LAYER_SPLIT_BALANCED;
        if (asked_split == LAYER_SPLIT_AUTO && placement_can_balance(input->model, mesh))
            memory_options_enumerate(pool, input->asked, mesh, &layouts);
    }
    sizes_enumerate(pool, input, mesh, &layouts);
    return layouts;
}

GeneratorConfig layout_all_rollouts(const CurriculumStage *stage, MeshShape mesh)
{
    const Objective *objective = &stage->objective;
    if (objective->kind != OBJECTIVE_GRPO)
        return (GeneratorConfig){0};
    return (GeneratorConfig){
        .max_length = stage->sequence_length,
        .max_tokens = objective->max_tokens,
        .group_size = objective->group_size,
        .max_sequences = generator_rank_sequences(mesh, stage->batch_size, objective->group_size),
    };
}

bool layout_halve_rollouts(TrainLayout *layout)
{
    GeneratorConfig *rollouts = &layout->rollouts;
    if (rollouts->max_sequences <= 1)
        return false;
    int64_t unit = rollouts->max_sequences >= 2 * rollouts->group_size ? rollouts->group_size : 1;
    rollouts->max_sequences = ceil_div(rollouts->max_sequences / unit, 2) * unit;
    return true;
}

TrainLayout layout_create(const PlannerInput *input, ParallelConfig config, MicroBatchSize size)
{
    config.micro_batch_size = size.sequences;
    ExecutorConfig executor = {
        .shape = stage_batch_shape(input->stage, &input->recipe->data),
        .micro_batch_size = size.sequences,
        .activation_checkpointing = config.activation_checkpointing,
        .chunk_logits = size.chunk_logits,
    };
    return (TrainLayout){config, executor, layout_all_rollouts(input->stage, config.mesh)};
}

TrainLayout layout_first(const PlannerInput *input, MeshShape mesh)
{
    Pool pool = {0};
    MeshLayouts layouts = {0};
    mesh.virtual_stages = layout_virtual_stages(input, mesh).first;
    mesh.split = input->asked.mesh.split == LAYER_SPLIT_AUTO ? LAYER_SPLIT_EVEN : input->asked.mesh.split;
    memory_options_enumerate(&pool, input->asked, mesh, &layouts);
    ASSERT(layouts.config_count);
    MicroBatchSize largest = micro_batch_size_choose(input, mesh, best_token_budget(&input->resources->hardware));
    TrainLayout layout = layout_create(input, layouts.configs[0], largest);
    pool_free(&pool);
    return layout;
}
