#include "tests/support/rig.h"

#include "core/draw.h"
#include "parallel/links.h"

const char *layout_describe(Pool *pool, Layout layout)
{
    MeshShape ranks = mesh_shape_filled(layout.ranks);
    return pool_format(
        pool,
        "data %d x tensor %d x pipeline %d x context %d, %d laps, shard %s, micro-batch %d,%s %s kernels, %d threads%s",
        (int)ranks.data, (int)ranks.tensor, (int)ranks.pipeline, (int)ranks.context, (int)ranks.laps,
        layout.shard == SHARD_FULL ? "full" : "optimizer", (int)layout.micro_batch,
        layout.recompute ? " recomputed," : "", test_backend_names[layout.backend], layout.threads,
        layout.fast ? ", fast" : "");
}

Placement layout_place(Pool *pool, World *part, const Model *model, Layout layout, Backend **backend)
{
    Mesh mesh = mesh_create(layout.ranks, part->rank, part->transport);
    mesh = layout.reversed ? mesh_reversed(mesh) : mesh;
    Error error;
    *backend = test_backend_open(pool, layout.backend, (int)max_i64(1, layout.threads));
    part->linked = layout.backend == TEST_CUDA_NCCL;
    Placement place = placement_create(pool, model, layout.fast ? fast_numerics : exact_numerics, mesh);
    ASSERT(mesh_connect(pool, part, *backend, &place.mesh, &error));
    return place;
}

Rig *rig_open(Pool *pool, const World *world, Problem problem, Layout layout)
{
    MeshShape ranks = layout.ranks;
    ASSERT(mesh_shape_ranks(ranks) <= world->size);
    if (world->rank >= mesh_shape_ranks(ranks))
        return NULL;
    Rig *rig = POOL_NEW(pool, Rig, 1);
    Model model = test_model_build(pool, problem.model);
    problem.batch.encoder = model.encoder;
    *rig = (Rig){problem, *world, model, .batch = batch_create(pool, problem.batch)};
    rig->world.size = (int)mesh_shape_ranks(ranks);
    Backend *backend = NULL;
    rig->place = layout_place(pool, &rig->world, &rig->model, layout, &backend);
    Workload workload = {problem.batch, layout.micro_batch ? layout.micro_batch : problem.batch.sequences,
                         layout.recompute, 2 * MIB};
    Error error;
    ASSERT(state_open(pool, &rig->world, &rig->place, backend, layout.shard, &rig->state, &error) &&
           executor_open(pool, &rig->state, workload, &rig->executor, &error));
    state_initialise(&rig->state, (uint64_t)problem.seed);
    return rig;
}

/* An attended exhibit ends at a drawn row if the sequence has a further document for the padding to pair with. */
static void exhibits_draw(Draw *draw, Batch *batch, int64_t row)
{
    Pool pool = {0};
    BatchShape shape = batch->shape;
    int64_t width = shape.encoder.feature_width;
    float *features = POOL_NEW(&pool, float, shape.encoder_length *width);
    for (int64_t i = 0; i < shape.encoder_length * width; i++)
        features[i] = (float)draw_real(draw, -1.0, 1.0);
    bool has_several = batch->positions[(row + 1) * shape.length - 1] < shape.length - 1;
    Exhibit *items = POOL_NEW(&pool, Exhibit, shape.encoder_length);
    int count = shape.encoder.use == ENCODER_ATTENDED;
    items[0] = (Exhibit){has_several ? draw_integer(draw, 1, shape.encoder_length) : shape.encoder_length,
                         .features = features};
    for (int64_t place = draw_integer(draw, 0, 2 * row);
         count < batch_exhibit_slots(shape) && place + shape.encoder.spliced.count <= shape.length; count++) {
        int64_t rows = shape.encoder.exhibit_rows;
        items[count] = (Exhibit){rows, .features = features + count * rows * width, .place = place};
        place += shape.encoder.spliced.count + draw_integer(draw, 0, 3);
    }
    batch_fill_exhibits(batch, row, (Exhibits){items, count});
    pool_free(&pool);
}

/* One for each document while there is room. The padding may then have no document, or the last prompt several. */
static void prompts_draw(Draw *draw, Batch *batch, int64_t row, int64_t vocabulary)
{
    Pool pool = {0};
    BatchShape shape = batch->shape;
    int32_t *ids = POOL_NEW(&pool, int32_t, shape.encoder_length);
    for (int64_t i = 0; i < shape.encoder_length; i++)
        ids[i] = (int32_t)draw_integer(draw, 0, vocabulary - 1);
    Exhibit *items = POOL_NEW(&pool, Exhibit, shape.length);
    int count = 0;
    for (int64_t i = 0, used = 0; i < shape.length && used < shape.encoder_length; i++) {
        if (batch->positions[row * shape.length + i] == 0) {
            items[count] = (Exhibit){draw_integer(draw, 1, shape.encoder_length - used), ids + used};
            used += items[count++].rows;
        }
    }
    batch_fill_exhibits(batch, row, (Exhibits){items, count});
    pool_free(&pool);
}

void rig_fill_batch(Rig *rig, int64_t step)
{
    Draw draw = draw_begin("batch", 1000 * rig->problem.seed + step);
    Batch *batch = &rig->batch;
    BatchShape shape = batch->shape;
    batch->random_key = draw.key;
    for (int64_t row = 0, at = 0; row < shape.sequences; row++) {
        int64_t counted = row == 0 ? shape.length : draw_chance(&draw, 3) ? 0 : draw_integer(&draw, 1, shape.length);
        for (int64_t i = 0; i < shape.length; i++, at++) {
            bool starts_document = i == 0 || (shape.has_documents && draw_chance(&draw, 20));
            batch->positions[at] = starts_document ? 0 : batch->positions[at - 1] + 1;
            batch->ids[at] = (int32_t)draw_integer(&draw, 0, rig->model.vocabulary - 1);
            batch->targets[at] =
                i < counted ? (int32_t)draw_integer(&draw, 0, rig->model.vocabulary - 1) : IGNORED_TARGET;
        }
    }
    for (int64_t row = 0; shape.encoder.use && row < shape.sequences; row++) {
        if (encoder_reads_prompts(&shape.encoder))
            prompts_draw(&draw, batch, row, rig->model.vocabulary);
        else
            exhibits_draw(&draw, batch, row);
    }
}

StepResult rig_train(Rig *rig)
{
    static const Optimizer optimizer = {.betas = {0.9, 0.99}, .epsilon = 1e-8, .weight_decay = 0.1, .clip_norm = 0.01};
    return step_train(&rig->state, &rig->executor, &rig->batch, &optimizer, 0.01);
}
