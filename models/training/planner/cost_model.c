/* A roofline for compute, bandwidth and latency for communication, and the pipeline bubble on top. */
#include "models/training/planner/cost_model.h"

#include <math.h>

#include "models/training/planner/layouts.h"
#include "models/training/planner/links.h"

/* A kernel moves about this many times the bytes of the tensor that it works through. */
#define KERNEL_TRAFFIC_FACTOR 2.0
/* For each parameter, AdamW reads and writes a master weight and two moments. On a CPU the fingerprint then reads them
 * again. */
#define ADAMW_BYTES 24.0
#define FINGERPRINT_BYTES 12.0
/* A CPU's matmuls prefetch weights and gradients, and wait for only this fraction of their time from memory. */
#define CPU_EXPOSED_MEMORY_FRACTION 0.25

const char *const time_names[TIME_KIND_COUNT] = {"compute", "tensor",   "context",   "expert",
                                                 "data",    "pipeline", "optimizer", "generation"};

typedef struct {
    const PlannerInput *input;
    const HardwareProfile *hardware;
    bool is_fsdp;
    int scoring_passes;
    Mesh mesh;
    AxisLinks tensor, context, expert, shards[WEIGHT_KIND_COUNT], replicate, pipeline;
    LayoutCosts costs;
    double full_micro_batches; /* how many of the largest would hold a rank's sequences */
} CostModel;

/* What one unit, or one pipeline rank, spends. */
typedef struct {
    StepTime per_micro_batch, per_step;
} Spending;

double step_time_total(const StepTime *time)
{
    double total = 0.0;
    for (int kind = 0; kind < TIME_KIND_COUNT; kind++)
        total += time->seconds[kind];
    return total;
}

static void step_time_add(StepTime *sum, double times, const StepTime *time)
{
    for (int kind = 0; kind < TIME_KIND_COUNT; kind++)
        sum->seconds[kind] += times * time->seconds[kind];
}

/* Returns the part of the communication that the compute beside it does not hide. */
static double exposed_seconds(const CostModel *model, double communication, double compute)
{
    return fmax((1.0 - model->hardware->interconnect.overlap) * communication, communication - compute);
}

/* An exchange's messages to all peers on an axis travel together, so they pay the latency once. */
static double traffic_seconds(const CostModel *model, Axis axis, const AxisLinks *links, const Traffic *traffic,
                              double compute)
{
    if (axis.size == 1 || traffic->bytes == 0.0)
        return 0.0;
    double seconds = traffic->collective_bytes * links->collective +
                     (traffic->bytes - traffic->collective_bytes) * links->to_all +
                     traffic->messages / (axis.size - 1.0) * links->latency;
    double overlapped = seconds * traffic->overlapped_bytes / traffic->bytes;
    return seconds - overlapped + exposed_seconds(model, overlapped, compute);
}

/* Returns the time of an all-gather or a reduce-scatter of `bytes`. */
static double collective_seconds(Axis axis, const AxisLinks *links, double bytes)
{
    if (axis.size == 1 || bytes == 0.0)
        return 0.0;
    return bytes * (axis.size - 1) / axis.size * links->collective + log2(axis.size) * links->latency;
}

/* `parameter_bytes` are the weights and gradients that the pass's matmuls read or write. */
static double compute_seconds(const CostModel *model, const PassCost *cost, double parameter_bytes)
{
    const HardwareProfile *hardware = model->hardware;
    const ComputeRates *rates = &hardware->compute;
    double peak_flops = compute_peak_flops(rates, model->input->numerics.choice);
    double arithmetic = cost->matmul_flops / (peak_flops * rates->efficiency);
    double attention = cost->attention_flops / (peak_flops * rates->attention_efficiency);
    /* A pass without matmuls is an embedding's, which touches only the rows that it looks up. */
    double memory = cost->matmul_flops > 0.0 ? parameter_bytes / hardware->memory_bandwidth : 0.0;
    double exposed_fraction = hardware->device == HARDWARE_CPU ? CPU_EXPOSED_MEMORY_FRACTION : 1.0;
    double matmuls = fmax(arithmetic + exposed_fraction * memory, memory);
    double other_kernels = KERNEL_TRAFFIC_FACTOR * cost->kernels.bytes / hardware->memory_bandwidth;
    return matmuls + attention + other_kernels + cost->kernels.launches * rates->launch_seconds;
}

static void pass_add(const CostModel *model, const PassCost *cost, double parameter_bytes, StepTime *time)
{
    const Mesh *mesh = &model->mesh;
    double compute = compute_seconds(model, cost, parameter_bytes);
    /* A trace sends to every peer where fast numerics leave the sum to NCCL's all-reduce. */
    Traffic tensor = cost->tensor;
    if (model->input->numerics.choice == NUMERICS_FAST)
        tensor.collective_bytes = tensor.bytes;
    time->seconds[TIME_COMPUTE] += compute;
    time->seconds[TIME_TENSOR] += traffic_seconds(model, mesh->tensor, &model->tensor, &tensor, compute);
    time->seconds[TIME_CONTEXT] += traffic_seconds(model, mesh->context, &model->context, &cost->context, compute);
    time->seconds[TIME_EXPERT] += traffic_seconds(model, mesh->expert, &model->expert, &cost->expert, compute);
}

/* ZeRO-1 all-gathers a unit's weights and reduce-scatters its gradients once in a step. FSDP does so for every
 * micro-batch, empty ones too, and all-gathers for each forward or backward pass. Only FSDP all-gathers LoRA's
 * base. HSDP then all-reduces each shard's gradient once, beside the last backward pass. */
static void data_parallel_add(const CostModel *model, const UnitCost *unit, Spending *spending)
{
    const Mesh *mesh = &model->mesh;
    Numerics numerics = model->input->numerics;
    double bandwidth = model->hardware->memory_bandwidth;
    double repeats = model->is_fsdp ? 2.0 : 1.0;
    double all_gathers = model->is_fsdp ? 2.0 + model->scoring_passes : 1.0;
    double communication = 0.0;
    double summing = 0.0;
    double shard_elements = 0.0;
    for (int kind = 0; kind < WEIGHT_KIND_COUNT; kind++) {
        Axis shards = mesh->shards[kind];
        double weight_bytes = unit->read[kind].bytes - (model->is_fsdp ? 0.0 : unit->read[kind].base_bytes);
        double gradient_bytes = unit->read[kind].trainable * (double)dtype_size(numerics.gradient);
        communication += all_gathers * collective_seconds(shards, &model->shards[kind], weight_bytes) +
                         collective_seconds(shards, &model->shards[kind], gradient_bytes);
        summing += shards.size > 1 ? repeats * gradient_bytes / bandwidth : 0.0;
        shard_elements += unit->read[kind].trainable / shards.size;
    }
    double compute = step_time_total(&spending->per_micro_batch);
    double exposed = exposed_seconds(model, communication, compute);
    if (model->is_fsdp)
        spending->per_micro_batch.seconds[TIME_DATA] +=
            (exposed + summing) * (double)model->costs.micro_batches / model->full_micro_batches;
    else
        spending->per_step.seconds[TIME_DATA] += exposed + summing;

    double shard_bytes = shard_elements * (double)dtype_size(numerics.gradient);
    if (mesh->replicate.size > 1) {
        double all_reduce = 2.0 * collective_seconds(mesh->replicate, &model->replicate, shard_bytes);
        spending->per_step.seconds[TIME_DATA] +=
            exposed_seconds(model, communication + all_reduce, compute) - exposed + shard_bytes / bandwidth;
    }
    double update_bytes = ADAMW_BYTES + (model->hardware->device == HARDWARE_CPU ? FINGERPRINT_BYTES : 0.0);
    spending->per_step.seconds[TIME_OPTIMIZER] += (update_bytes * shard_elements + 3.0 * shard_bytes) / bandwidth;
}

static void units_add(const CostModel *model, const UnitCost *unit, double count, Spending *sum)
{
    Numerics numerics = model->input->numerics;
    const WeightCounts *read = unit->read;
    double weight_bytes = read[DENSE_WEIGHTS].bytes + read[EXPERT_WEIGHTS].bytes;
    double gradient_bytes =
        (read[DENSE_WEIGHTS].trainable + read[EXPERT_WEIGHTS].trainable) * (double)dtype_size(numerics.gradient);
    Spending one = {0};
    for (int i = 0; i < model->scoring_passes; i++)
        pass_add(model, &unit->scoring, weight_bytes, &one.per_micro_batch);
    pass_add(model, &unit->forward, weight_bytes, &one.per_micro_batch);
    pass_add(model, &unit->recompute, weight_bytes, &one.per_micro_batch);
    pass_add(model, &unit->backward, weight_bytes + 2.0 * gradient_bytes, &one.per_micro_batch);
    data_parallel_add(model, unit, &one);
    step_time_add(&sum->per_micro_batch, count, &one.per_micro_batch);
    step_time_add(&sum->per_step, count, &one.per_step);
}

static Spending pipeline_rank_spending(const CostModel *model, const RankLoad *load)
{
    const UnitCost *kinds = model->costs.kinds;
    Spending spending = {0};
    double hidden_state_bytes = 0.0;
    for (int kind = 0; kind < model->costs.kind_count; kind++) {
        if (!load->units[kind])
            continue;
        units_add(model, &kinds[kind], load->units[kind], &spending);
        hidden_state_bytes = fmax(hidden_state_bytes, kinds[kind].output_bytes);
    }
    /* Each virtual stage sends hidden states on in each forward pass, and their gradients back. */
    double one_way = hidden_state_bytes * model->pipeline.to_neighbour + model->pipeline.latency;
    spending.per_micro_batch.seconds[TIME_PIPELINE] +=
        (2.0 + model->scoring_passes) * model->mesh.virtual_stages * one_way;
    return spending;
}

/* A weight that is tied between the first and the last pipeline stage has its gradient sent there and back. */
static double tied_gradient_seconds(const CostModel *model)
{
    const Mesh *mesh = &model->mesh;
    const Model *trained = model->input->model;
    const Unit *head = &trained->units[trained->unit_count - 1];
    double bytes = 0.0;
    for (int i = 0; i < head->parameter_count; i++) {
        const ParameterSpec *spec = &trained->parameters[head->parameters[i].index];
        if (spec->use_count > 1 && !spec->frozen)
            bytes += (double)(parameter_element_count(spec) * dtype_size(model->input->numerics.gradient));
    }
    return 2.0 * bytes / mesh->tensor.size / mesh->shards[DENSE_WEIGHTS].size * model->pipeline.to_neighbour;
}

static Traffic traffic_scale(Traffic traffic, double factor)
{
    traffic.bytes *= factor;
    traffic.collective_bytes *= factor;
    traffic.overlapped_bytes *= factor;
    return traffic;
}

/* Returns the time of the engine's pass through a unit, for `rows` tokens that read `cache_bytes` of the KV cache
 * between them. It is the traced forward pass with other rows, and under FSDP it all-gathers the unit's weights. */
static double engine_pass_seconds(const CostModel *model, const UnitCost *unit, double rows, double cache_bytes)
{
    double traced_rows = (double)(model->costs.sequences * model->input->stage->sequence_length);
    double factor = rows * model->mesh.context.size / traced_rows;
    PassCost cost = {
        .matmul_flops = factor * unit->forward.matmul_flops,
        .attention_flops = factor * unit->forward.attention_flops,
        .kernels = unit->forward.kernels,
        .tensor = traffic_scale(unit->forward.tensor, factor),
        .expert = traffic_scale(unit->forward.expert, factor),
    };
    cost.kernels.bytes *= factor;
    double weight_bytes = 0.0;
    double all_gather = 0.0;
    for (int kind = 0; kind < WEIGHT_KIND_COUNT; kind++) {
        double bytes = unit->read[kind].bytes;
        weight_bytes += bytes;
        all_gather += model->is_fsdp ? collective_seconds(model->mesh.shards[kind], &model->shards[kind], bytes) : 0.0;
    }
    StepTime time = {0};
    pass_add(model, &cost, weight_bytes, &time);
    double seconds = step_time_total(&time) + cache_bytes / model->hardware->memory_bandwidth;
    return seconds + exposed_seconds(model, all_gather, seconds);
}

/* It takes every prompt and sample to be as long as it may be. Each token must pass through all pipeline stages before
 * the next can start, though a plain pipeline shares the running samples among its stages. */
static double generation_seconds(const CostModel *model, const TrainLayout *layout)
{
    const Mesh *mesh = &model->mesh;
    GeneratorConfig rollouts = layout->rollouts;
    if (!rollouts.max_sequences)
        return 0.0;
    int64_t samples = layout_all_rollouts(model->input->stage, layout->parallel.mesh).max_sequences;
    double rounds = (double)(ceil_div(samples, rollouts.max_sequences) * rollouts.max_tokens);
    int64_t steps_in_flight = mesh->virtual_stages > 1 ? 1 : mesh->pipeline.size;
    double rows = (double)ceil_div(rollouts.max_sequences, steps_in_flight);
    double mean_length = (double)rollouts.max_length - 0.5 * (double)rollouts.max_tokens;
    double prompt_tokens =
        (double)(ceil_div(samples, rollouts.group_size) * (rollouts.max_length - rollouts.max_tokens));

    double seconds = rounds * mesh->pipeline.size * mesh->virtual_stages * model->pipeline.latency;
    for (const RankLoad *load = model->costs.loads; load < model->costs.loads + model->costs.load_count; load++) {
        for (int kind = 0; kind < model->costs.kind_count; kind++) {
            const UnitCost *unit = &model->costs.kinds[kind];
            double cache_bytes = rows * mean_length * layout_kv_cache_bytes(model->input, mesh, model->costs, kind);
            double decode = rounds * engine_pass_seconds(model, unit, rows, cache_bytes);
            double prefill = engine_pass_seconds(model, unit, prompt_tokens, 0.0) / (double)steps_in_flight;
            seconds += (double)(load->ranks.count * load->units[kind]) * (decode + prefill);
        }
    }
    return seconds;
}

static CostModel cost_model_create(const PlannerInput *input, const TrainLayout *layout, LayoutCosts costs)
{
    const TrainResources *resources = input->resources;
    Mesh mesh = mesh_create(layout->parallel.mesh, 0, NULL);
    int64_t local_sequences = ceil_div(stage_sequences(input->stage), mesh.data.size);
    return (CostModel){
        .input = input,
        .hardware = &resources->hardware,
        .is_fsdp = layout->parallel.shard == SHARD_FSDP,
        .scoring_passes = planner_scoring_passes(input),
        .mesh = mesh,
        .tensor = axis_links(resources, mesh.tensor),
        .context = axis_links(resources, mesh.context),
        .expert = axis_links(resources, mesh.expert),
        .shards = {axis_links(resources, mesh.shards[DENSE_WEIGHTS]),
                   axis_links(resources, mesh.shards[EXPERT_WEIGHTS])},
        .replicate = axis_links(resources, mesh.replicate),
        .pipeline = axis_links(resources, mesh.pipeline),
        .costs = costs,
        .full_micro_batches = (double)local_sequences / (double)costs.sequences,
    };
}

/* The busiest pipeline rank sets the pace. */
StepTime cost_model_step_time(const PlannerInput *input, const TrainLayout *layout, LayoutCosts costs)
{
    CostModel model = cost_model_create(input, layout, costs);
    Spending busiest = {0};
    double all_ranks = 0.0;
    for (const RankLoad *load = costs.loads; load < costs.loads + costs.load_count; load++) {
        Spending rank = pipeline_rank_spending(&model, load);
        all_ranks += (double)load->ranks.count * step_time_total(&rank.per_micro_batch);
        if (step_time_total(&rank.per_micro_batch) > step_time_total(&busiest.per_micro_batch))
            busiest.per_micro_batch = rank.per_micro_batch;
        if (step_time_total(&rank.per_step) > step_time_total(&busiest.per_step))
            busiest.per_step = rank.per_step;
    }
    StepTime step = busiest.per_step;
    step_time_add(&step, model.full_micro_batches, &busiest.per_micro_batch);
    step.seconds[TIME_GENERATION] = generation_seconds(&model, layout);

    /* In the pipeline bubble that rank idles while one micro-batch passes one virtual stage of every other rank. */
    double micro_batch_seconds = step_time_total(&busiest.per_micro_batch);
    double bubble = (all_ranks - micro_batch_seconds) / (double)model.mesh.virtual_stages;
    step.seconds[TIME_PIPELINE] += bubble + tied_gradient_seconds(&model);
    /* The interleaved schedule also waits for its empty micro-batches, since each group must come round the ranks
     * before its next virtual stage begins. */
    if (model.mesh.virtual_stages > 1)
        step.seconds[TIME_PIPELINE] += ((double)costs.micro_batches - model.full_micro_batches) * micro_batch_seconds;
    return step;
}

/* Returns what a pipeline rank would spend under ZeRO-1 if the units were split perfectly. */
static Spending mean_rank_spending(CostModel model)
{
    LayoutCosts costs = model.costs;
    model.is_fsdp = false;
    Spending spending = {0};
    for (int kind = 0; kind < costs.kind_count; kind++) {
        int64_t units = 0;
        for (const RankLoad *load = costs.loads; load < costs.loads + costs.load_count; load++)
            units += load->ranks.count * load->units[kind];
        units_add(&model, &costs.kinds[kind], (double)units / (double)model.mesh.pipeline.size, &spending);
    }
    return spending;
}

/* It joins the best of all the mesh's layouts: the rate of the largest micro-batch under ZeRO-1 with the least
 * recomputation, a perfect split of the units, and the bubble of single sequences in the most virtual stages.
 * Recomputation hides more communication, but never more than it costs itself. */
double cost_model_floor(const PlannerInput *input, CostCache *cache, MeshShape mesh)
{
    TrainLayout layout = layout_first(input, mesh);
    CostModel model = cost_model_create(input, &layout, layout_costs_get(cache, &layout));
    Spending largest = mean_rank_spending(model);
    double seconds =
        step_time_total(&largest.per_step) + model.full_micro_batches * step_time_total(&largest.per_micro_batch);
    if (mesh.pipeline == 1)
        return seconds;

    layout = layout_create(input, layout.parallel, (MicroBatchSize){.sequences = 1, .chunk_logits = INT64_MAX});
    Spending single = mean_rank_spending(cost_model_create(input, &layout, layout_costs_get(cache, &layout)));
    int64_t most_stages = range_end(layout_virtual_stages(input, mesh)) - 1;
    return seconds + (double)(mesh.pipeline - 1) / (double)most_stages * step_time_total(&single.per_micro_batch);
}
