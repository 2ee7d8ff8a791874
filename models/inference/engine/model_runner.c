/* Uploads a batch, and runs it through this rank's pipeline stage. */
#include "models/inference/engine/model_runner.h"

#include "models/inference/events.h"
#include "models/nn/ops/linear.h"
#include "models/nn/ops/moe/token_dispatcher.h"

/* A chain of the loss that reaches this counts as not finite, since the integer sum could overflow. */
#define LOSS_LIMIT 0x1p19f

/* To the ops, all tokens of a batch are one flat sequence. Only attention tells the requests apart, by its segments. */
#define FLAT_SEQUENCE ((Range){0, 1})

static Tensor column_upload(InputUploader uploader, const int32_t *values, int64_t count)
{
    return inputs_upload_indices(uploader.backend, uploader.arena, values, count, 1);
}

static TokenInputs tokens_upload(InputUploader uploader, const ScheduledBatch *batch)
{
    const BatchCounts *counts = batch->counts;
    TokenInputs tokens =
        inputs_upload_tokens(uploader, batch->input_ids, batch->positions, 0, counts->tokens, FLAT_SEQUENCE);
    tokens.slot_mapping = column_upload(uploader, batch->slot_mapping, counts->tokens);
    tokens.copy_sources = column_upload(uploader, batch->copy_sources, counts->copied_slots);
    tokens.copy_destinations = column_upload(uploader, batch->copy_destinations, counts->copied_slots);
    tokens.attention = inputs_upload_segments(uploader.backend, uploader.arena, batch->segments, counts->sequences,
                                              counts->max_seq_len);
    tokens.attention.block_table = column_upload(uploader, batch->block_table, counts->kv_blocks);
    tokens.attention.kv_block_size = KV_BLOCK_SIZE;
    return tokens;
}

static void encoder_inputs_upload(InputUploader uploader, const ScheduledBatch *batch, Inputs *inputs)
{
    const BatchCounts *counts = batch->counts;
    const EncoderBatch *encoder = &batch->encoder;
    inputs->encoder = inputs_upload_tokens(uploader, encoder->content, encoder->positions,
                                           batch->limits.encoder.feature_size, counts->encoder_rows, FLAT_SEQUENCE);
    inputs->encoder.attention = inputs_upload_segments(uploader.backend, uploader.arena, encoder->segments,
                                                       counts->encoder_inputs, counts->max_encoder_input_rows);
    if (batch->limits.encoder.mode == ENCODER_SPLICED) {
        inputs->spliced_rows = column_upload(uploader, encoder->spliced_rows, counts->placeholders);
        inputs->placeholder_rows = column_upload(uploader, encoder->placeholder_rows, counts->placeholders);
        return;
    }
    inputs->encoder.slot_mapping = column_upload(uploader, encoder->slot_mapping, counts->encoder_rows);
    inputs->cross_attention = inputs_upload_segments(uploader.backend, uploader.arena, batch->cross_segments,
                                                     counts->sequences, counts->max_encoder_input_rows);
    inputs->cross_attention.block_table = inputs->tokens.attention.block_table;
    inputs->cross_attention.kv_block_size = KV_BLOCK_SIZE;
}

static void extension_upload(InputUploader uploader, const ScheduledBatch *batch, ExtensionHook *hook, Inputs *inputs)
{
    const EngineExtension *extension = batch->limits.extension;
    hook->hook = extension->hook;
    for (int i = 0; i < EXTENSION_TABLES; i++)
        hook->tables[i] = inputs_upload_indices(uploader.backend, uploader.arena, batch->extension_tables.data[i],
                                                batch->counts->extension_rows[i], extension->tables[i].columns);
    inputs->hook = &hook->hook;
    inputs->hidden_state_indices = column_upload(uploader, batch->hidden_state_indices, batch->counts->hidden_states);
}

static Inputs batch_upload(ModelRunner *runner, const ScheduledBatch *batch, const int32_t *targets)
{
    const BatchCounts *counts = batch->counts;
    const Placement *placement = runner->pass.placement;
    InputUploader uploader = {
        .backend = runner->pass.backend,
        .arena = &runner->micro_batch.arena,
        .context = placement->mesh.context,
        .activation_dtype = placement->numerics.activation,
    };
    Inputs inputs = {.sequences = {0, counts->sequences}};
    inputs.tokens = tokens_upload(uploader, batch);
    inputs.logit_indices = column_upload(uploader, batch->logit_indices, counts->logits);
    if (targets)
        inputs.targets = column_upload(uploader, targets, counts->tokens);
    if (batch->limits.encoder.mode != ENCODER_NONE)
        encoder_inputs_upload(uploader, batch, &inputs);
    if (counts->custom_tokens)
        extension_upload(uploader, batch, &runner->extension_hook, &inputs);
    return inputs;
}

static Tensor stage_forward(ModelRunner *runner, Range units, const ScheduledBatch *batch, const int32_t *targets)
{
    Pass *pass = &runner->pass;
    MicroBatch *micro_batch = &runner->micro_batch;
    const Mesh *mesh = &pass->placement->mesh;
    micro_batch_reset(micro_batch, units);
    micro_batch->inputs = batch_upload(runner, batch, targets);

    const HiddenStates *input = micro_batch_alloc_input(pass, micro_batch);
    Exchange *from_previous_stage = exchange_begin(mesh->transport, pass->backend, CHANNEL_PIPELINE);
    pp_receive(from_previous_stage, mesh, FORWARD, input);
    exchange_run(from_previous_stage);

    const HiddenStates *output = micro_batch_forward(pass, micro_batch, &runner->scratch, NO_UNIT);
    if (!micro_batch_has_next_stage(pass, micro_batch))
        return output->tensors[0];

    Exchange *to_next_stage = exchange_begin(mesh->transport, pass->backend, CHANNEL_PIPELINE);
    pp_send(to_next_stage, mesh, FORWARD, output);
    exchange_run(to_next_stage);
    return (Tensor){0};
}

/* In an interleaved pipeline, a batch comes round to each rank several times. */
static Tensor batch_forward(ModelRunner *runner, const ScheduledBatch *batch, const int32_t *targets)
{
    const Placement *placement = runner->pass.placement;
    Tensor logits = {0};
    for (int stage = 0; stage < placement->mesh.virtual_stages; stage++)
        logits = stage_forward(runner, placement->virtual_stages[stage], batch, targets);
    return logits;
}

/* Whether other data-parallel ranks need this one's experts, or its part of FSDP's all-gathers. */
static bool holds_weights_for_others(const ModelRunner *runner)
{
    return runner->pass.placement->mesh.expert.size > 1 || runner->pass.weights->prefetch;
}

Tensor model_runner_execute(ModelRunner *runner, const ScheduledBatch *batch, const int32_t *targets)
{
    runner->was_idle = !batch->counts->tokens && !holds_weights_for_others(runner);
    if (runner->was_idle)
        return (Tensor){0};
    if (!runner->plan.config.event_log)
        return batch_forward(runner, batch, targets);
    ForwardEvent event = forward_event_begin(&runner->plan, runner->pass.weights);
    Tensor logits = batch_forward(runner, batch, targets);
    forward_event_end(event, batch->counts);
    return logits;
}

/* The LM head returns the logits, and after them any hidden states. */
Tensor model_runner_hidden_states(const ModelRunner *runner)
{
    const HiddenStates *output = &runner->micro_batch.hidden_states[runner->micro_batch.units.count];
    return !runner->was_idle && output->count > 1 ? output->tensors[1] : (Tensor){0};
}

/* Returns a tensor for each unit of the model. Those of this rank's units are [blocks * KV_BLOCK_SIZE, width], where a
 * row holds one token's keys and values for this rank's KV heads. */
static const Tensor *kv_cache_alloc(Pool *pool, const Placement *placement, int64_t blocks, Arena *arena)
{
    const Model *model = placement->model;
    Tensor *kv_cache = POOL_NEW(pool, Tensor, model->unit_count);
    for (int i = 0; i < placement->unit_count; i++) {
        int unit = placement->units[i];
        int64_t width = leaves_range(placement->leaves, model->units[unit].kv_cache_width).count;
        Tensor shape = tensor_shape(placement->numerics.activation, blocks * KV_BLOCK_SIZE, width);
        kv_cache[unit] = arena_alloc_tensor(arena, shape);
    }
    return kv_cache;
}

int64_t model_runner_kv_block_bytes(const Placement *placement)
{
    Pool pool = {0};
    Arena arena = arena_create_dry_run();
    kv_cache_alloc(&pool, placement, 1, &arena);
    pool_free(&pool);
    return arena.peak;
}

/* Allocates the KV cache from `workspace`, and all else that outlasts a batch from `arena`. The runner's own two arenas
 * start as dry runs. */
static ModelRunner model_runner_create(Pool *pool, const InferencePlan *plan, Arena *arena, Arena *workspace)
{
    const Placement *placement = plan->config.placement;
    Pass pass = {
        .placement = placement,
        .backend = plan->config.backend,
        .mode = plan->config.task == TASK_LOSS ? PASS_EVALUATE : PASS_INFERENCE,
        .loss_scale = 1.0f,
    };
    pass.token_dispatcher =
        token_dispatcher_create(pool, placement, (DispatchLimits){.tokens = plan->batch_limits.max_tokens});
    pass.kv_cache = kv_cache_alloc(pool, placement, plan->kv_blocks, workspace);
    pass.rope_table = rope_table_create(pass.backend, arena, placement->model->rope, plan->batch_limits.max_model_len);
    pass.row_scales = arena_alloc_tensor(arena, linear_row_scales_shape(placement));
    /* The two columns are the loss's sum and its overflow flag. */
    Tensor loss = arena_alloc_tensor(arena, tensor_shape(DTYPE_I64, 1, 2));
    pass.loss = (GradientAccumulator){
        .sums = loss,
        .limit = LOSS_LIMIT,
        .overflow = tensor_slice_columns(loss, (Range){1, 1}).data,
    };
    return (ModelRunner){
        .plan = *plan,
        .pass = pass,
        .micro_batch = micro_batch_create(pool, placement, arena_create_dry_run(), ACTIVATION_CHECKPOINT_FULL),
        .scratch = arena_create_dry_run(),
    };
}

/* A runner's device memory, in bytes. */
typedef struct {
    int64_t persistent, kv_cache, micro_batch, scratch;
} RunnerMemory;

static int64_t runner_memory_workspace(RunnerMemory memory)
{
    return memory.kv_cache + memory.micro_batch + memory.scratch;
}

/* Runs a batch that is full in every respect, on a backend that launches nothing and reads no host array. */
static RunnerMemory model_runner_trace(InferencePlan plan, WeightAccess *accesses)
{
    Pool pool = {0};
    Backend tracing = backend_tracing(plan.config.backend);
    plan.config.backend = &tracing;
    Arena persistent = arena_create_dry_run();
    Arena kv_cache = arena_create_dry_run();
    ModelRunner runner = model_runner_create(&pool, &plan, &persistent, &kv_cache);
    runner.pass.accesses = accesses;

    BatchCounts counts = batch_limits_max_counts(plan.batch_limits);
    ScheduledBatch batch = {.limits = plan.batch_limits, .counts = &counts};
    const int32_t unread_targets[1] = {0};
    batch_forward(&runner, &batch, plan.config.task == TASK_LOSS ? unread_targets : NULL);
    pool_free(&pool);
    return (RunnerMemory){
        .persistent = persistent.peak,
        .kv_cache = kv_cache.peak,
        .micro_batch = runner.micro_batch.arena.peak,
        .scratch = runner.scratch.peak,
    };
}

int64_t model_runner_measure(const InferencePlan *plan, WeightAccess *accesses)
{
    RunnerMemory memory = model_runner_trace(*plan, accesses);
    return memory.persistent + memory.micro_batch + memory.scratch;
}

int64_t model_runner_workspace_bytes(const InferencePlan *plan)
{
    return runner_memory_workspace(model_runner_trace(*plan, NULL));
}

bool model_runner_open(Pool *pool, const InferencePlan *plan, Weights *weights, ModelRunner *runner, Error *error)
{
    RunnerMemory memory = model_runner_trace(*plan, NULL);
    Arena workspace = plan->config.workspace;
    int64_t own_workspace = runner_memory_workspace(memory) > workspace.capacity ? runner_memory_workspace(memory) : 0;
    Arena arena;
    bool ok = backend_reserve(pool, plan->config.backend, memory.persistent + own_workspace, &arena, error);
    if (!world_all_ok(plan->config.world, ok, error))
        return false;
    if (own_workspace)
        workspace = arena_alloc_subarena(&arena, own_workspace);
    *runner = model_runner_create(pool, plan, &arena, &workspace);
    runner->pass.weights = weights;
    runner->micro_batch.arena = arena_alloc_subarena(&workspace, memory.micro_batch);
    runner->scratch = arena_alloc_subarena(&workspace, memory.scratch);
    return true;
}
