#include "models/nn/ops/context_parallel.h"

#include "models/nn/tape.h"
#include "parallel/axes/context_parallel.h"

Leaves attention_leaves(const Pass *pass)
{
    Axis context = pass->placement->mesh.context;
    return cp_leaves(context, context.index, pass->placement->leaves);
}

static PartitionedAxis parts_columns(Leaves leaves, const AttentionConfig *heads, Range parts)
{
    PartitionedAxis columns = {leaves, (int)parts.count};
    for (int i = 0; i < parts.count; i++)
        columns.extents[i] = (parts.first + i ? heads->kv_heads : heads->heads) * heads->head_dim;
    return columns;
}

static CpAllToAll trade_of(const Pass *pass, const TapeEntry *record, Tensor by_position, Tensor by_head)
{
    return (CpAllToAll){by_position, by_head, parts_columns(pass->placement->leaves, record->settings, record->parts)};
}

static Tensor trade_output(Pass *pass, const TapeEntry *record, Leaves leaves, int64_t length)
{
    PartitionedAxis columns = parts_columns(leaves, record->settings, record->parts);
    Tensor tokens = {.rows = pass->inputs->sequences.count * length, .length = length};
    return tape_output(pass, tokens, partitioned_axis_local_size(&columns));
}

static void for_heads_backward(Pass *pass, const TapeEntry *record)
{
    Tensor x = record->in[0];
    CpAllToAll trade = trade_of(pass, record, pass_alloc(pass, x, x.columns), tape_gradient(pass, record->out[0]));
    cp_all_to_all_to_positions(&pass->placement->mesh, pass->backend, pass->arena, &trade);
    tape_accumulate(pass, x, trade.by_position);
}

Tensor nn_all_to_all_heads(Pass *pass, const AttentionConfig *heads, Tensor x, Range parts, int64_t length)
{
    if (pass->placement->mesh.context.size == 1)
        return x;
    TapeEntry record = {.backward = for_heads_backward, .in = {x}, .settings = heads, .parts = parts};
    record.out[0] = trade_output(pass, &record, attention_leaves(pass), length);
    CpAllToAll trade = trade_of(pass, &record, x, record.out[0]);
    cp_all_to_all_to_heads(&pass->placement->mesh, pass->backend, pass->arena, &trade);
    tape_record(pass, record);
    return record.out[0];
}

static void for_positions_backward(Pass *pass, const TapeEntry *record)
{
    Tensor x = record->in[0];
    CpAllToAll trade = trade_of(pass, record, tape_gradient(pass, record->out[0]), pass_alloc(pass, x, x.columns));
    cp_all_to_all_to_heads(&pass->placement->mesh, pass->backend, pass->arena, &trade);
    tape_accumulate(pass, x, trade.by_head);
}

Tensor nn_all_to_all_positions(Pass *pass, const AttentionConfig *heads, Tensor x, Range parts)
{
    Axis context = pass->placement->mesh.context;
    if (context.size == 1)
        return x;
    TapeEntry record = {.backward = for_positions_backward, .in = {x}, .settings = heads, .parts = parts};
    record.out[0] =
        trade_output(pass, &record, pass->placement->leaves, cp_positions(context, context.index, x.length).count);
    CpAllToAll trade = trade_of(pass, &record, record.out[0], x);
    cp_all_to_all_to_positions(&pass->placement->mesh, pass->backend, pass->arena, &trade);
    tape_record(pass, record);
    return record.out[0];
}
