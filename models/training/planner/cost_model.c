#include "models/training/planner/cost_model.h"

#include <math.h>

/* A kernel moves about so many times the bytes of the tensor that it works through. */
#define MOVED_PER_SUBJECT 2.0
/* Beside the gradient, an update reads and writes a master weight and two moments. On a CPU the fingerprint then reads
 * them. */
#define UPDATE_BYTES 24.0
#define FINGERPRINT_BYTES 12.0
/* A CPU's products fetch weights and gradients ahead, and wait for only this share of their way from memory. */
#define CPU_AWAITED_SHARE 0.25

const char *const time_names[TIME_KIND_COUNT] = {"compute", "tensor", "context", "data", "pipeline", "optimizer"};

typedef struct {
    const PlannerInput *setting;
    const HardwareProfile *hardware;
    const ParallelConfig *parallel;
    Mesh mesh;
    const UnitCost *units;
    double micro_batches; /* that the ranks go through, and as many of the largest as would hold the same sequences */
    double full_micro_batches;
} Costing;

double step_time_total(const StepTime *time)
{
    double total = 0.0;
    for (int kind = 0; kind < TIME_KIND_COUNT; kind++)
        total += time->seconds[kind];
    return total;
}

/* Ranks fill the nodes in order. A collective shares its traffic among the network cards of a node's members. */
static double traffic_seconds(const Costing *costing, Axis axis, Traffic traffic, bool collective)
{
    const HardwareProfile *hardware = costing->hardware;
    int64_t per_node = hardware->ranks_per_node;
    bool within_node =
        costing->setting->resources->world_size <= per_node || per_node % ((int64_t)axis.stride * axis.size) == 0;
    Interconnect wire = within_node ? hardware->interconnect.intra_node : hardware->interconnect.inter_node;
    if (!within_node && collective && hardware->device == HARDWARE_CUDA)
        wire.bandwidth = fmin(hardware->interconnect.intra_node.bandwidth,
                              wire.bandwidth * (double)max_i64(1, per_node / axis.stride));
    return traffic.bytes / (wire.bandwidth * hardware->interconnect.efficiency) + traffic.messages * wire.latency;
}

/* The messages to all peers on an axis travel together. */
static double exchange_seconds(const Costing *costing, Axis axis, Traffic traffic)
{
    traffic.messages /= fmax(1.0, axis.size - 1.0);
    return traffic_seconds(costing, axis, traffic, false);
}

/* Of gathering or summing so many bytes among the replicas. */
static double replica_seconds(const Costing *costing, double bytes)
{
    Axis axis = costing->mesh.replicas;
    return traffic_seconds(costing, axis, (Traffic){log2(axis.size), bytes * (axis.size - 1) / axis.size}, true);
}

static double exposed(const Costing *costing, double traffic, double compute)
{
    return fmax((1.0 - costing->hardware->interconnect.overlap) * traffic, traffic - compute);
}

static void effort_add(const Costing *costing, PassCost effort, double parameter_bytes, StepTime *time)
{
    const HardwareProfile *hardware = costing->hardware;
    double peak = costing->setting->numerics.choice == NUMERICS_FAST ? hardware->compute.fast_flops
                                                                     : hardware->compute.exact_flops;
    double products = effort.flops / (peak * hardware->compute.efficiency);
    double fetching = parameter_bytes / hardware->memory_bandwidth;
    double awaited = hardware->device == HARDWARE_CPU ? CPU_AWAITED_SHARE : 1.0;
    time->seconds[TIME_COMPUTE] += fmax(products + awaited * fetching, fetching) +
                                   MOVED_PER_SUBJECT * effort.kernels.bytes / hardware->memory_bandwidth +
                                   effort.kernels.launches * hardware->compute.launch_seconds;
    time->seconds[TIME_TENSOR] += exchange_seconds(costing, costing->mesh.tensor, effort.tensor);
    time->seconds[TIME_CONTEXT] += exchange_seconds(costing, costing->mesh.context, effort.context);
}

/* What one pipeline rank spends on each micro-batch, and once a step. */
typedef struct {
    StepTime each, once;
} RankTime;

static void unit_add(const Costing *costing, int index, RankTime *time)
{
    const UnitCost *unit = &costing->units[index];
    Numerics numerics = costing->setting->numerics;
    double weights = unit->weight_count * (double)dtype_size(numerics.weight);
    double gradients = unit->trainable_count * (double)dtype_size(numerics.gradient);
    /* The embedding touches only the rows that it looks up. */
    double touched = unit->forward.flops + unit->backward.flops > 0.0;
    double before = step_time_total(&time->each);
    for (int runs = costing->parallel->activation_checkpointing == ACTIVATION_CHECKPOINT_FULL ? 2 : 1; runs > 0; runs--)
        effort_add(costing, unit->forward, touched * weights, &time->each);
    effort_add(costing, unit->backward, touched * (weights + 2.0 * gradients), &time->each);
    double compute = step_time_total(&time->each) - before;

    double replicas = costing->mesh.replicas.size;
    double bandwidth = costing->hardware->memory_bandwidth;
    double update_bytes = UPDATE_BYTES + (costing->hardware->device == HARDWARE_CPU ? FINGERPRINT_BYTES : 0.0);
    time->once.seconds[TIME_OPTIMIZER] +=
        (update_bytes * unit->trainable_count + 3.0 * gradients) / replicas / bandwidth;
    if (replicas == 1.0)
        return;
    bool full = costing->parallel->shard == SHARD_FSDP;
    double traffic = (full ? 2.0 : 1.0) * replica_seconds(costing, weights) + replica_seconds(costing, gradients);
    double seconds = exposed(costing, traffic, compute) + (full ? 2.0 : 1.0) * gradients / bandwidth;
    if (full)
        time->each.seconds[TIME_DATA] += seconds * costing->micro_batches / costing->full_micro_batches;
    else
        time->once.seconds[TIME_DATA] += seconds;
}

static RankTime rank_project(const Costing *costing, int rank)
{
    const Mesh *mesh = &costing->mesh;
    RankTime time = {0};
    for (int lap = 0; lap < mesh->virtual_stages; lap++) {
        Range units = placement_stage_units(costing->setting->model, mesh, rank, lap);
        for (int64_t unit = units.first; unit < range_end(units); unit++)
            unit_add(costing, (int)unit, &time);
        if (mesh->pipeline.size > 1)
            time.each.seconds[TIME_PIPELINE] +=
                2.0 *
                traffic_seconds(costing, mesh->pipeline, (Traffic){1, costing->units[units.first].output_bytes}, false);
    }
    return time;
}

/* A parameter that the first and the last stage share has its gradient sent there and back. */
static double shared_seconds(const Costing *costing)
{
    const Model *model = costing->setting->model;
    const Mesh *mesh = &costing->mesh;
    const Unit *last = &model->units[model->unit_count - 1];
    double bytes = 0.0;
    for (int i = 0; mesh->pipeline.size > 1 && i < last->parameter_count; i++) {
        const ParameterSpec *spec = &model->parameters[last->parameters[i].index];
        if (spec->use_count > 1 && !spec->frozen)
            bytes += (double)(parameter_element_count(spec) * dtype_size(costing->setting->numerics.gradient));
    }
    return traffic_seconds(costing, mesh->pipeline, (Traffic){0, 2.0 * bytes / mesh->tensor.size / mesh->replicas.size},
                           false);
}

/* The busiest pipeline rank sets the pace, and idles while one micro-batch makes a lap over the others. */
StepTime cost_model_step_time(UnitCostCache *efforts, const TrainLayout *arrangement)
{
    const PlannerInput *setting = efforts->input;
    MeshShape shape = arrangement->parallel.mesh;
    Costing costing = {.setting = setting,
                       .hardware = &setting->resources->hardware,
                       .parallel = &arrangement->parallel,
                       .mesh = mesh_create(shape, 0, NULL)};
    int64_t micro_batches = executor_micro_batch_count(arrangement->executor, &costing.mesh);
    int64_t share = ceil_div(setting->stage->batch_size, shape.data);
    int64_t sequences = ceil_div(share, micro_batches);
    costing.units = unit_costs_get(efforts, (TraceShape){.tensor = shape.tensor,
                                                         .context = shape.context,
                                                         .sequences = sequences,
                                                         .chunk_logits = arrangement->executor.chunk_logits});
    costing.micro_batches = (double)micro_batches;
    costing.full_micro_batches = (double)share / (double)sequences;

    RankTime busiest = {0};
    double all_ranks = 0.0;
    for (int rank = 0; rank < shape.pipeline; rank++) {
        RankTime time = rank_project(&costing, rank);
        all_ranks += step_time_total(&time.each);
        if (step_time_total(&time.each) > step_time_total(&busiest.each))
            busiest.each = time.each;
        if (step_time_total(&time.once) > step_time_total(&busiest.once))
            busiest.once = time.once;
    }
    double each = step_time_total(&busiest.each);
    StepTime step = busiest.once;
    for (int kind = 0; kind < TIME_KIND_COUNT; kind++)
        step.seconds[kind] += costing.full_micro_batches * busiest.each.seconds[kind];
    step.seconds[TIME_PIPELINE] += (all_ranks - each) / (double)shape.virtual_stages + shared_seconds(&costing);
    /* A later lap cannot begin before the one before has come round, however few micro-batches fill it. */
    if (shape.virtual_stages > 1)
        step.seconds[TIME_PIPELINE] += (costing.micro_batches - costing.full_micro_batches) * each;
    return step;
}
