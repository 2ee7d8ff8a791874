#include "models/nn/ops/attention/context_parallel.h"

#include "models/nn/tape.h"
#include "parallel/axes/context_parallel.h"

Leaves attention_leaves(const Pass *pass)
{
    Axis context = pass->placement->mesh.context;
    return cp_leaves(context, context.index, pass->placement->leaves);
}

static PartitionedAxis column_axis(Leaves leaves, const AttentionConfig *config, Range parts)
{
    PartitionedAxis columns = {.leaves = leaves, .parts = (int)parts.count};
    for (int i = 0; i < parts.count; i++) {
        bool is_query = parts.first + i == 0;
        columns.extents[i] = (is_query ? config->heads : config->kv_heads) * config->head_dim;
    }
    return columns;
}

/* Allocates `length` positions of each sequence, with the local part of `columns`. */
static Tensor output_alloc(Pass *pass, PartitionedAxis columns, int64_t length)
{
    Tensor like = {.rows = pass->inputs->sequences.count * length, .length = length};
    return tape_output(pass, like, partitioned_axis_local_size(&columns));
}

static void to_heads_backward(Pass *pass, const void *context)
{
    const CpAllToAll *forward = context;
    CpAllToAll backward = {
        .by_position = pass_alloc(pass, forward->by_position, forward->by_position.columns),
        .by_head = tape_gradient(pass, forward->by_head),
        .columns = forward->columns,
    };
    cp_all_to_all_to_positions(&pass->placement->mesh, pass->backend, pass->arena, &backward);
    tape_accumulate(pass, forward->by_position, backward.by_position);
}

Tensor nn_all_to_all_heads(Pass *pass, const AttentionConfig *config, Tensor x, Range parts, int64_t length)
{
    if (pass->placement->mesh.context.size == 1)
        return x;
    CpAllToAll all_to_all = {
        .by_position = x,
        .by_head = output_alloc(pass, column_axis(attention_leaves(pass), config, parts), length),
        .columns = column_axis(pass->placement->leaves, config, parts),
    };
    cp_all_to_all_to_heads(&pass->placement->mesh, pass->backend, pass->arena, &all_to_all);
    TAPE_RECORD(pass, to_heads_backward, all_to_all, all_to_all.by_head);
    return all_to_all.by_head;
}

static void to_positions_backward(Pass *pass, const void *context)
{
    const CpAllToAll *forward = context;
    CpAllToAll backward = {
        .by_position = tape_gradient(pass, forward->by_position),
        .by_head = pass_alloc(pass, forward->by_head, forward->by_head.columns),
        .columns = forward->columns,
    };
    cp_all_to_all_to_heads(&pass->placement->mesh, pass->backend, pass->arena, &backward);
    tape_accumulate(pass, forward->by_head, backward.by_head);
}

Tensor nn_all_to_all_positions(Pass *pass, const AttentionConfig *config, Tensor x, Range parts)
{
    Axis context = pass->placement->mesh.context;
    if (context.size == 1)
        return x;
    CpAllToAll all_to_all = {.by_head = x, .columns = column_axis(pass->placement->leaves, config, parts)};
    int64_t local_length = cp_positions(context, context.index, x.length).count;
    all_to_all.by_position = output_alloc(pass, all_to_all.columns, local_length);
    cp_all_to_all_to_positions(&pass->placement->mesh, pass->backend, pass->arena, &all_to_all);
    TAPE_RECORD(pass, to_positions_backward, all_to_all, all_to_all.by_position);
    return all_to_all.by_position;
}
