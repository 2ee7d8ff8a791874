#include "models/nn/ops.h"
#include "models/nn/tape.h"

static int64_t first_id(const Pass *pass, Parameter table)
{
    CutAxis rows = parameter_rows(placement_spec(pass->place, table), pass->place->leaves);
    return leaves_span(rows.leaves, rows.extents[0]).first;
}

static void embed_backward(Pass *pass, const Record *record)
{
    if (placement_spec(pass->place, record->parameter)->frozen)
        return;
    kernel_embed_backward(pass->backend, &(EmbedBackwardArgs){
                                             .sink = pass_sink(pass, record->parameter),
                                             .d_out = tape_gradient(pass, record->out[0]),
                                             .ids = record->saved,
                                             .first_id = first_id(pass, record->parameter),
                                         });
}

static Tensor rows_look_up(Pass *pass, Parameter table, Tensor ids)
{
    Tensor rows = pass_weight(pass, table);
    Tensor out = tape_output(pass, pass->inputs->ids, rows.columns);
    kernel_embed_forward(pass->backend, &(EmbedForwardArgs){out, rows, ids, first_id(pass, table)});
    if (placement_spec(pass->place, table)->cut == CUT_ROWS)
        pass_reduce(pass, out, REDUCE_SUM);
    tape_record(pass, (Record){embed_backward, .out = {out}, .saved = ids, .parameter = table});
    return out;
}

Tensor nn_embed(Pass *pass, Parameter table)
{
    return rows_look_up(pass, table, pass->inputs->ids);
}

Tensor nn_embed_positions(Pass *pass, Parameter table)
{
    return rows_look_up(pass, table, pass->inputs->positions);
}
