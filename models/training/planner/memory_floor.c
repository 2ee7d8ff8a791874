/* Counts the largest parts of what train_state_measure and executor_measure would find, without any padding. */
#include "models/training/planner/memory_floor.h"

#include <math.h>

typedef struct {
    double state;   /* weights, any reference, gradients and the optimizer's */
    double buffers; /* for the unit's all-gather and reduce-scatter */
} UnitState;

static UnitState unit_state(const UnitCost *unit, const PlannerInput *input, const Mesh *mesh, bool is_fsdp)
{
    Numerics numerics = input->numerics;
    double gradient_size = (double)dtype_size(numerics.gradient);
    bool has_reference = objective_needs_reference(&input->stage->objective);
    double reference_size = has_reference ? (double)dtype_size(numerics.weight) : 0.0;
    int fp32_copies = numerics.weight == DTYPE_F32 ? 2 : 3; /* two moments, and any master weight */
    UnitState bytes = {0};
    for (int kind = 0; kind < WEIGHT_KIND_COUNT; kind++) {
        WeightCounts stored = unit->stored[kind];
        double shards = mesh->shards[kind].size;
        bytes.state += (stored.bytes + stored.trainable * (gradient_size + reference_size)) / (is_fsdp ? shards : 1.0);
        bytes.state += stored.trainable * fp32_copies * sizeof(float) / shards;
        /* The reduce-scatter receives the other shards' worth. FSDP also holds two whole units, and their gradients. */
        bytes.buffers += unit->read[kind].trainable * gradient_size * (shards - 1.0) / shards;
        if (is_fsdp && shards > 1.0)
            bytes.buffers += 2.0 * (unit->read[kind].bytes + unit->read[kind].trainable * gradient_size);
    }
    return bytes;
}

/* Returns the forward passes that a pipeline rank runs before its first backward pass. */
static int64_t micro_batches_in_flight(const Mesh *mesh, int64_t rank, int64_t micro_batches)
{
    int64_t ranks = mesh->pipeline.size;
    if (mesh->virtual_stages == 1)
        return min_i64(micro_batches, ranks - rank);
    return min_i64(micro_batches * mesh->virtual_stages, (mesh->virtual_stages + 1) * ranks - 1 - 2 * rank);
}

int64_t train_memory_floor(const PlannerInput *input, const TrainLayout *layout, LayoutCosts costs)
{
    Mesh mesh = mesh_create(layout->parallel.mesh, 0, NULL);
    const UnitCost *kinds = costs.kinds;
    double kv_cache_tokens = (double)generator_kv_cache_tokens(layout->rollouts);
    double peak = 0.0;
    for (const RankLoad *load = costs.loads; load < costs.loads + costs.load_count; load++) {
        double in_flight = (double)micro_batches_in_flight(&mesh, load->ranks.first, costs.micro_batches);
        double state = 0.0;
        double kept = 0.0;
        double kv_cache = 0.0;
        double buffers = 0.0;
        double scratch = 0.0;
        for (int kind = 0; kind < costs.kind_count; kind++) {
            if (!load->units[kind])
                continue;
            UnitState bytes = unit_state(&kinds[kind], input, &mesh, layout->parallel.shard == SHARD_FSDP);
            state += load->units[kind] * bytes.state;
            kept += in_flight * load->longest_stage[kind] * kinds[kind].kept_bytes;
            kv_cache += load->units[kind] * layout_kv_cache_bytes(input, &mesh, costs, kind) * kv_cache_tokens;
            buffers = fmax(buffers, bytes.buffers);
            scratch = fmax(scratch, kinds[kind].scratch_bytes);
        }
        peak = fmax(peak, state + buffers + fmax(kept + scratch, kv_cache));
    }
    return (int64_t)fmin(peak, 0x1p62);
}
