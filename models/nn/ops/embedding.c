#include "models/nn/ops.h"
#include "models/nn/picking.h"
#include "models/nn/steering.h"
#include "models/nn/tape.h"

static int64_t first_id(const Pass *pass, Parameter table)
{
    PartitionedAxis rows = parameter_row_axis(placement_spec(pass->placement, table), pass->placement->leaves);
    return leaves_range(rows.leaves, rows.extents[0]).first;
}

static void embed_backward(Pass *pass, const TapeEntry *record)
{
    if (placement_spec(pass->placement, record->parameter)->frozen)
        return;
    kernel_embedding_backward(pass->backend, &(EmbeddingBackwardArgs){
                                                 .accumulator = pass_accumulator(pass, record->parameter),
                                                 .d_out = tape_gradient(pass, record->out[0]),
                                                 .ids = record->saved,
                                                 .first_id = first_id(pass, record->parameter),
                                             });
}

static Tensor rows_look_up(Pass *pass, Parameter table, Tensor ids)
{
    Tensor out = tape_output(pass, ids, placement_local_shape(pass->placement, table, DTYPE_F32).columns);
    EmbeddingForwardArgs args = {.out = out, .ids = ids, .first_id = first_id(pass, table)};
    if (!pass_streams(pass, table)) {
        args.table = pass_weight_for(pass, table, ACCESS_ROWS);
        kernel_embedding_forward(pass->backend, &args);
    } else if (ids.rows) {
        picking_look_up(pass, args, table);
    }
    if (placement_spec(pass->placement, table)->parallel_style == COLUMN_PARALLEL)
        pass_all_reduce(pass, out, REDUCE_SUM);
    tape_record(pass, (TapeEntry){.backward = embed_backward, .out = {out}, .saved = ids, .parameter = table});
    return out;
}

Tensor nn_embedding(Pass *pass, Parameter table)
{
    Tensor out = rows_look_up(pass, table, pass_token_inputs(pass)->ids);
    steering_embed(pass, out);
    return out;
}

Tensor nn_position_embedding(Pass *pass, Parameter table)
{
    return rows_look_up(pass, table, pass_token_inputs(pass)->positions);
}

/* A copy with no indices left would still be launched. */
static void rows_move(Pass *pass, CopyArgs args)
{
    if (args.to_rows.rows)
        kernel_copy(pass->backend, &args);
}

/* The tokens that gave way take the zeros that the encoder's gradient starts from. */
static void splice_backward(Pass *pass, const TapeEntry *record)
{
    const Inputs *inputs = pass->inputs;
    Tensor d_out = tape_gradient(pass, record->out[0]);
    Tensor d_tokens = pass_alloc(pass, d_out, d_out.columns);
    Tensor d_encoded = pass_alloc(pass, record->in[1], d_out.columns);
    kernel_clear(pass->backend, &(ClearArgs){d_encoded});
    kernel_copy(pass->backend, &(CopyArgs){.to = d_tokens, .from = d_out});
    rows_move(pass, (CopyArgs){.to = d_tokens,
                               .from = d_encoded,
                               .to_rows = inputs->placeholder_rows,
                               .from_rows = inputs->spliced_rows});
    rows_move(pass, (CopyArgs){.to = d_encoded,
                               .from = d_out,
                               .to_rows = inputs->spliced_rows,
                               .from_rows = inputs->placeholder_rows});
    tape_accumulate(pass, record->in[0], d_tokens);
    tape_accumulate(pass, record->in[1], d_encoded);
}

Tensor nn_splice(Pass *pass, Tensor tokens, Tensor encoded)
{
    const Inputs *inputs = pass->inputs;
    Tensor out = tape_output(pass, inputs->tokens.ids, encoded.columns);
    if (tokens.data)
        kernel_copy(pass->backend, &(CopyArgs){.to = out, .from = tokens});
    else
        kernel_clear(pass->backend, &(ClearArgs){out});
    rows_move(
        pass,
        (CopyArgs){.to = out, .from = encoded, .to_rows = inputs->placeholder_rows, .from_rows = inputs->spliced_rows});
    tape_record(pass, (TapeEntry){.backward = splice_backward, .in = {tokens, encoded}, .out = {out}});
    return out;
}
