#include "models/nn/trade.h"

#include "models/nn/tape.h"
#include "parallel/context.h"

Leaves attention_leaves(const Pass *pass)
{
    Axis context = pass->place->mesh.context;
    return context_leaves(context, context.index, pass->place->leaves);
}

static CutAxis parts_columns(Leaves leaves, const Heads *heads, Range parts)
{
    CutAxis columns = {leaves, (int)parts.count};
    for (int i = 0; i < parts.count; i++)
        columns.extents[i] = (parts.first + i ? heads->kv_heads : heads->heads) * heads->head_size;
    return columns;
}

static Trade trade_of(const Pass *pass, const Record *record, Tensor by_position, Tensor by_head)
{
    return (Trade){by_position, by_head, parts_columns(pass->place->leaves, record->settings, record->parts)};
}

static Tensor trade_output(Pass *pass, const Record *record, Leaves leaves, int64_t length)
{
    CutAxis columns = parts_columns(leaves, record->settings, record->parts);
    Tensor tokens = {.rows = pass->inputs->sequences.count * length, .length = length};
    return tape_output(pass, tokens, cut_axis_size(&columns));
}

static void for_heads_backward(Pass *pass, const Record *record)
{
    Tensor x = record->in[0];
    Trade trade = trade_of(pass, record, pass_take(pass, x, x.columns), tape_gradient(pass, record->out[0]));
    context_trade_for_positions(&pass->place->mesh, pass->backend, pass->arena, &trade);
    tape_accumulate(pass, x, trade.by_position);
}

Tensor trade_for_heads(Pass *pass, const Heads *heads, Tensor x, Range parts, int64_t length)
{
    if (pass->place->mesh.context.size == 1)
        return x;
    Record record = {for_heads_backward, .in = {x}, .settings = heads, .parts = parts};
    record.out[0] = trade_output(pass, &record, attention_leaves(pass), length);
    Trade trade = trade_of(pass, &record, x, record.out[0]);
    context_trade_for_heads(&pass->place->mesh, pass->backend, pass->arena, &trade);
    tape_record(pass, record);
    return record.out[0];
}

static void for_positions_backward(Pass *pass, const Record *record)
{
    Tensor x = record->in[0];
    Trade trade = trade_of(pass, record, tape_gradient(pass, record->out[0]), pass_take(pass, x, x.columns));
    context_trade_for_heads(&pass->place->mesh, pass->backend, pass->arena, &trade);
    tape_accumulate(pass, x, trade.by_head);
}

Tensor trade_for_positions(Pass *pass, const Heads *heads, Tensor x, Range parts)
{
    Axis context = pass->place->mesh.context;
    if (context.size == 1)
        return x;
    Record record = {for_positions_backward, .in = {x}, .settings = heads, .parts = parts};
    record.out[0] =
        trade_output(pass, &record, pass->place->leaves, context_positions(context, context.index, x.length).count);
    Trade trade = trade_of(pass, &record, record.out[0], x);
    context_trade_for_positions(&pass->place->mesh, pass->backend, pass->arena, &trade);
    tape_record(pass, record);
    return record.out[0];
}
