/* Runs units forward and backward on a backend that launches nothing, and reads the counters in between. */
#include "models/training/planner/unit_cost.h"

#include "core/math/divisors.h"
#include "data/batch_sampler.h"
#include "kernels/gpu.h"
#include "kernels/reference/reference.h"
#include "models/nn/ops/moe/token_dispatcher.h"
#include "models/weights/stores/training_stores.h"
#include "parallel/axes/tensor_parallel.h"

/* Returns a number that orders the ranks by their work. Experts outweigh all else, and may be spread unevenly. */
static int64_t tp_rank_load(const Model *model, int64_t experts, int ranks, int index)
{
    Leaves leaves = tp_leaves(model->leaves, ranks, index);
    return leaves_range(leaves, experts).count * MAX_LEAVES + leaves.owned.count;
}

/* On the context and expert axes the first rank is the busiest. */
static int busiest_rank(const Model *model, int tp_ranks)
{
    int64_t experts = model_expert_count(model);
    int busiest = 0;
    for (int index = 1; index < tp_ranks; index++)
        if (tp_rank_load(model, experts, tp_ranks, index) > tp_rank_load(model, experts, tp_ranks, busiest))
            busiest = index;
    return busiest;
}

static Traffic traffic_take(Axis axis)
{
    Traffic traffic = *axis.traffic;
    *axis.traffic = (Traffic){0};
    return traffic;
}

static PassCost counters_take(Pass *pass)
{
    const Mesh *mesh = &pass->placement->mesh;
    PassCost cost = {.matmul_flops = pass->flops - pass->attention_flops,
                     .attention_flops = pass->attention_flops,
                     .kernels = pass->backend->traced,
                     .tensor = traffic_take(mesh->tensor),
                     .context = traffic_take(mesh->context),
                     .expert = traffic_take(mesh->expert)};
    pass->flops = 0.0;
    pass->attention_flops = 0.0;
    pass->backend->traced = (TracedWork){0};
    return cost;
}

static void counts_add(WeightCounts *counts, const Placement *placement, Parameter parameter, int uses)
{
    const ParameterSpec *spec = placement_spec(placement, parameter);
    Tensor shape = training_store_shape(placement, parameter);
    double bytes = (double)tensor_bytes(shape) / uses;
    counts->bytes += bytes;
    counts->base_bytes += spec->in_base ? bytes : 0.0;
    counts->trainable += spec->frozen ? 0.0 : (double)tensor_numel(shape) / uses;
}

static void weights_count(const Placement *placement, const Unit *unit, UnitCost *cost)
{
    for (int i = 0; i < unit->parameter_count; i++) {
        Parameter parameter = unit->parameters[i];
        WeightKind kind = placement_weight_kind(placement, parameter);
        counts_add(&cost->read[kind], placement, parameter, 1);
        counts_add(&cost->stored[kind], placement, parameter, placement_spec(placement, parameter)->use_count);
    }
}

/* Runs a unit as the executor would run a pipeline stage of that unit alone. */
static UnitCost unit_trace(Pass *pass, MicroBatch *micro_batch, Inputs inputs, int unit, Tape *recompute_tape)
{
    UnitCost cost = {0};
    Arena scratch = arena_create_dry_run();
    micro_batch_reset(micro_batch, (Range){unit, 1});
    micro_batch->inputs = inputs;
    micro_batch_alloc_input(pass, micro_batch);
    int64_t input_bytes = micro_batch->arena.used;
    const HiddenStates *output = micro_batch_forward(pass, micro_batch, &scratch, NO_UNIT);
    cost.forward = counters_take(pass);
    cost.kept_bytes = (double)(micro_batch->arena.used - input_bytes);
    for (int i = 0; i < output->count; i++)
        cost.output_bytes += (double)tensor_bytes(output->tensors[i]);

    if (unit >= pass->placement->model->frozen_units) {
        scratch.used = 0;
        pass->arena = &scratch;
        pass->tape = micro_batch->tapes ? micro_batch->tapes : recompute_tape;
        if (!micro_batch->tapes)
            micro_batch_recompute(pass, micro_batch, unit);
        cost.recompute = counters_take(pass);
        unit_backward(pass, unit, output);
        cost.backward = counters_take(pass);
    }
    cost.scratch_bytes = (double)scratch.peak;
    weights_count(pass->placement, &pass->placement->model->units[unit], &cost);
    return cost;
}

/* Unlike a forward pass in training, it runs the LM head. */
static PassCost scoring_trace(Pass *pass, MicroBatch *micro_batch, Inputs inputs, int unit)
{
    Arena scratch = arena_create_dry_run();
    pass->mode = PASS_EVALUATE;
    micro_batch_reset(micro_batch, (Range){unit, 1});
    micro_batch->inputs = inputs;
    micro_batch_alloc_input(pass, micro_batch);
    micro_batch_forward(pass, micro_batch, &scratch, NO_UNIT);
    pass->mode = PASS_TRAIN;
    return counters_take(pass);
}

/* A rank's own backend would not do, since ranks with different devices must still rank the layouts alike. */
static Backend common_backend(const HardwareProfile *hardware)
{
    if (hardware->device == HARDWARE_CUDA)
        return gpu_backend_for_planning(hardware->name);
    return (Backend){.threads = 1, .host_memory = true, .tracing = true, .kernels = reference_kernels};
}

static Mesh counting_mesh_create(Pool *pool, const Model *model, TraceShape shape)
{
    MeshShape mesh_shape = {
        .data = least_common_multiple(shape.expert, shape.context) / shape.context,
        .tensor = shape.tensor,
        .context = shape.context,
        .expert = shape.expert,
        .sequence = shape.sequence,
    };
    Mesh mesh = mesh_create(mesh_shape, busiest_rank(model, (int)shape.tensor), NULL);
    mesh.tensor.traffic = POOL_NEW(pool, Traffic, 1);
    mesh.context.traffic = POOL_NEW(pool, Traffic, 1);
    mesh.expert.traffic = POOL_NEW(pool, Traffic, 1);
    return mesh;
}

void units_trace(const PlannerInput *input, TraceShape shape, const int *units, int count, UnitCost *costs)
{
    Pool pool = {0};
    Mesh mesh = counting_mesh_create(&pool, input->model, shape);
    Placement placement = placement_create(&pool, input->model, input->numerics, mesh);
    Backend backend = common_backend(&input->resources->hardware);
    /* A micro-batch needs a tape for each unit of the placement's stage, and here runs only one at a time. */
    Placement one_unit = placement;
    one_unit.virtual_stages = &(Range){0, 1};
    MicroBatch micro_batch =
        micro_batch_create(&pool, &one_unit, arena_create_dry_run(), shape.activation_checkpointing);
    InputUploader uploader = {
        .backend = &backend,
        .arena = &micro_batch.arena,
        .context = mesh.context,
        .activation_dtype = input->numerics.activation,
    };
    Batch batch = {.shape = stage_batch_shape(input->stage, &input->recipe->data)};
    Inputs inputs = inputs_upload(uploader, &batch, (Range){0, shape.sequences});
    Pass pass = {
        .placement = &placement, .backend = &backend, .mode = PASS_TRAIN, .max_chunk_logits = shape.chunk_logits};
    DispatchLimits limits = {inputs.tokens.positions.rows, gradient_block_count(inputs.tokens.positions)};
    pass.token_dispatcher = token_dispatcher_create(&pool, &placement, limits);
    counters_take(&pass);
    Tape *recompute_tape = POOL_NEW(&pool, Tape, 1);
    for (int i = 0; i < count; i++) {
        costs[i] = unit_trace(&pass, &micro_batch, inputs, units[i], recompute_tape);
        if (planner_scoring_passes(input))
            costs[i].scoring = scoring_trace(&pass, &micro_batch, inputs, units[i]);
    }
    pool_free(&pool);
}
