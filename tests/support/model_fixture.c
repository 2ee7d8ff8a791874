#include "tests/support/model_fixture.h"

#include "core/math/rng.h"
#include "models/training/config/recipe.h"
#include "models/weights/stores/panel_store.h"
#include "parallel/communicators.h"

const char *layout_describe(Pool *pool, TestLayout layout)
{
    MeshShape ranks = mesh_shape_with_defaults(layout.mesh);
    return pool_format(pool,
                       "data %d x tensor %d x pipeline %d x context %d, replicate %d, expert %d,%s %d virtual stages, "
                       "shard %s, micro-batch %d, recompute %s, "
                       "%s kernels, %d threads%s",
                       (int)ranks.data, (int)ranks.tensor, (int)ranks.pipeline, (int)ranks.context,
                       (int)ranks.replicate, (int)ranks.expert, ranks.sequence == TOGGLE_ON ? " sequence," : "",
                       (int)ranks.virtual_stages, layout.shard == SHARD_FSDP ? "full" : "optimizer",
                       (int)layout.micro_batch, activation_checkpoint_names[layout.recompute],
                       test_backend_names[layout.backend], layout.threads, layout.fast ? ", fast" : "");
}

Placement layout_placement(Pool *pool, World *part, const Model *model, TestLayout layout, Backend **backend)
{
    Mesh mesh = mesh_create(layout.mesh, part->rank, part->transport);
    mesh = layout.reversed ? mesh_reverse_pipeline(mesh) : mesh;
    Error error;
    *backend = test_backend_open(pool, layout.backend, (int)max_i64(1, layout.threads));
    part->uses_nccl = layout.backend == TEST_CUDA_NCCL;
    Placement placement = placement_create(pool, model, layout.fast ? fast_numerics : exact_numerics, mesh);
    ASSERT(communicators_open(pool, part, *backend, &placement.mesh, &error));
    return placement;
}

ModelFixture *model_fixture_open(Pool *pool, const World *world, TestProblem problem, TestLayout layout)
{
    MeshShape ranks = layout.mesh;
    ASSERT(mesh_shape_world_size(ranks) <= world->size);
    if (world->rank >= mesh_shape_world_size(ranks))
        return NULL;
    ModelFixture *fixture = POOL_NEW(pool, ModelFixture, 1);
    Model model = test_model_build(pool, problem.model);
    for (int i = 0; problem.base && i < model.lora->base_parameter_count; i++) {
        model.parameters[i].in_base = true;
        model.parameters[i].base_dtype = source_parameter_dtype(problem.base, &model.parameters[i]);
    }
    problem.batch.encoder = model.encoder;
    *fixture =
        (ModelFixture){.problem = problem, .world = *world, .model = model, .batch = batch_create(pool, problem.batch)};
    fixture->world.size = (int)mesh_shape_world_size(ranks);
    Backend *backend = NULL;
    fixture->placement = layout_placement(pool, &fixture->world, &fixture->model, layout, &backend);
    ExecutorConfig executor = {.shape = problem.batch,
                               .micro_batch_size = layout.micro_batch ? layout.micro_batch : problem.batch.batch_size,
                               .activation_checkpointing =
                                   layout.recompute ? layout.recompute : ACTIVATION_CHECKPOINT_NONE,
                               .chunk_logits = 2 * MIB};
    Error error;
    ASSERT(
        train_state_open(pool, &fixture->world, &fixture->placement, backend, layout.shard, &fixture->state, &error) &&
        executor_open(pool, &fixture->state, executor, &fixture->executor, &error));
    ASSERT(!problem.base || train_state_load_base(&fixture->state, problem.base, &error));
    train_state_init_weights(&fixture->state, (uint64_t)problem.seed);
    return fixture;
}

/* An input for cross-attention ends at a drawn row, if the sequence has a further document for the padding to pair
 * with. */
static void feature_inputs_draw(Rng *rng, Batch *batch, int64_t row)
{
    Pool pool = {0};
    BatchShape shape = batch->shape;
    int64_t width = shape.encoder.feature_size;
    float *features = POOL_NEW(&pool, float, shape.encoder_length *width);
    for (int64_t i = 0; i < shape.encoder_length * width; i++)
        features[i] = (float)rng_uniform(rng, -1.0, 1.0);
    bool has_several = batch->positions[(row + 1) * shape.sequence_length - 1] < shape.sequence_length - 1;
    EncoderInput *items = POOL_NEW(&pool, EncoderInput, shape.encoder_length);
    int count = shape.encoder.mode == ENCODER_CROSS_ATTENTION ? 1 : 0;
    items[0] = (EncoderInput){.rows = has_several ? rng_integer(rng, 1, shape.encoder_length) : shape.encoder_length,
                              .features = features};
    for (int64_t placeholder = rng_integer(rng, 0, 2 * row);
         count < batch_spliced_capacity(shape) &&
         placeholder + shape.encoder.spliced_rows.count <= shape.sequence_length;
         count++) {
        int64_t rows = shape.encoder.rows_per_input;
        items[count] = (EncoderInput){
            .rows = rows, .features = features + count * rows * width, .placeholder_offset = placeholder};
        placeholder += shape.encoder.spliced_rows.count + rng_integer(rng, 0, 3);
    }
    batch_fill_encoder_inputs(batch, row, (EncoderInputs){items, count});
    pool_free(&pool);
}

/* Draws a prompt for each document while they fit. The padding may then have no document, or the last prompt several.
 */
static void prompts_draw(Rng *rng, Batch *batch, int64_t row, int64_t vocab_size)
{
    Pool pool = {0};
    BatchShape shape = batch->shape;
    int32_t *ids = POOL_NEW(&pool, int32_t, shape.encoder_length);
    for (int64_t i = 0; i < shape.encoder_length; i++)
        ids[i] = (int32_t)rng_integer(rng, 0, vocab_size - 1);
    EncoderInput *items = POOL_NEW(&pool, EncoderInput, shape.sequence_length);
    int count = 0;
    for (int64_t i = 0, used = 0; i < shape.sequence_length && used < shape.encoder_length; i++) {
        if (batch->positions[row * shape.sequence_length + i] == 0) {
            items[count] = (EncoderInput){rng_integer(rng, 1, shape.encoder_length - used), ids + used};
            used += items[count++].rows;
        }
    }
    batch_fill_encoder_inputs(batch, row, (EncoderInputs){items, count});
    pool_free(&pool);
}

void model_fixture_fill_batch(ModelFixture *fixture, int64_t step)
{
    Rng rng = rng_create("batch", 1000 * fixture->problem.seed + step);
    Batch *batch = &fixture->batch;
    BatchShape shape = batch->shape;
    batch->dropout_key = rng.key;
    for (int64_t row = 0, at = 0; row < shape.batch_size; row++) {
        int64_t trained = shape.sequence_length;
        if (row > 0)
            trained = rng_one_in(&rng, 3) ? 0 : rng_integer(&rng, 1, shape.sequence_length);
        for (int64_t i = 0; i < shape.sequence_length; i++, at++) {
            bool starts_document = i == 0 || (shape.has_documents && rng_one_in(&rng, 20));
            batch->positions[at] = starts_document ? 0 : batch->positions[at - 1] + 1;
            batch->input_ids[at] = (int32_t)rng_integer(&rng, 0, fixture->model.vocab_size - 1);
            batch->targets[at] =
                i < trained ? (int32_t)rng_integer(&rng, 0, fixture->model.vocab_size - 1) : IGNORE_INDEX;
        }
    }
    for (int64_t row = 0; shape.encoder.mode && row < shape.batch_size; row++) {
        if (encoder_reads_prompts(&shape.encoder))
            prompts_draw(&rng, batch, row, fixture->model.vocab_size);
        else
            feature_inputs_draw(&rng, batch, row);
    }
}

StepResult model_fixture_train(ModelFixture *fixture)
{
    static const OptimizerConfig optimizer = {
        .betas = {0.9, 0.99}, .epsilon = 1e-8, .weight_decay = 0.1, .clip_norm = 0.01};
    return train_step(&fixture->state, &fixture->executor, &fixture->batch, &optimizer, 0.01);
}
