/* The head and its loss as one op. Logits exist for one chunk of rows at a time, and each tensor rank holds only its
 * part of the vocabulary. Training does all of it in the backward pass, so the logits are computed once. */
#include "models/nn/ops.h"
#include "models/nn/tape.h"
#include "parallel/tensor.h"

/* Tensor cores and wide loads need rows that start on 16 bytes, whatever the vocabulary. */
enum { LOGIT_ROW_MULTIPLE = 8 };

/* Whole sequences, or whole blocks of one. */
static Range chunk_at(const Pass *pass, Tensor x, int64_t row, int64_t vocabulary)
{
    int64_t most = max_i64(1, pass->chunk_logits / vocabulary / BLOCK_ROWS) * BLOCK_ROWS;
    if (x.length <= most)
        return range_piece(x.rows, row, most / x.length * x.length);
    return (Range){row, min_i64(most, x.length - row % x.length)};
}

static bool head_is_cut(const Pass *pass, Projection head)
{
    return placement_spec(pass->place, head.weight)->cut == CUT_ROWS;
}

static void head_reduce(Pass *pass, Projection head, Tensor values, Reduction reduction)
{
    if (head_is_cut(pass, head))
        pass_reduce(pass, values, reduction);
}

static void head_project(Pass *pass, Projection head, Tensor logits, Tensor x)
{
    pass_project(pass, logits, x, head.weight);
    if (head.biased)
        kernel_bias_forward(pass->backend, &(BiasForwardArgs){logits, pass_weight(pass, head.bias)});
}

/* Adds a chunk's loss, and gives the gradient of its logits if asked. */
static Tensor chunk_loss(Pass *pass, Tensor x, Tensor targets, Projection head, bool wants_gradient)
{
    CutAxis vocabulary = parameter_rows(placement_spec(pass->place, head.weight), pass->place->leaves);
    Range ids = {0, cut_axis_size(&vocabulary)};
    Tensor logits = tensor_columns(pass_take(pass, x, round_up(ids.count, LOGIT_ROW_MULTIPLE)), ids);
    Tensor maxima = pass_take_floats(pass, x, 1);
    Tensor totals = pass_take_floats(pass, x, 2);

    head_project(pass, head, logits, x);
    kernel_row_max(pass->backend, &(RowMaxArgs){maxima, logits});
    head_reduce(pass, head, maxima, REDUCE_MAX);
    kernel_softmax_sums(pass->backend, &(SoftmaxSumsArgs){logits, totals, maxima, targets, vocabulary});
    head_reduce(pass, head, totals, REDUCE_SUM);
    kernel_cross_entropy(pass->backend, &(CrossEntropyArgs){
                                            .loss = pass->loss,
                                            .exponentials = logits,
                                            .totals = totals,
                                            .targets = targets,
                                            .first_id = leaves_span(vocabulary.leaves, vocabulary.extents[0]).first,
                                            .scale = pass->loss_scale,
                                            .wants_gradient = wants_gradient,
                                        });
    return logits;
}

/* `d_x` is absent for the loss alone. */
static void loss_run(Pass *pass, Tensor x, Projection head, Tensor d_x)
{
    int64_t used = pass->arena->used;
    for (Range chunk = {0}; range_end(chunk) < x.rows; pass->arena->used = used) {
        chunk = chunk_at(pass, x, range_end(chunk), placement_spec(pass->place, head.weight)->parts[0].rows);
        Tensor rows = tensor_rows(x, chunk);
        Tensor d_logits = chunk_loss(pass, rows, tensor_rows(pass->inputs->targets, chunk), head, d_x.data != NULL);
        if (!d_x.data)
            continue;
        pass_project_back(pass, tensor_rows(d_x, chunk), d_logits, head.weight);
        pass_project_gradient(pass, d_logits, rows, head.weight);
        if (head.biased)
            pass_bias_gradient(pass, d_logits, head.bias);
    }
}

/* The record has a classifier's projection as its settings, or else a language model's weight. */
static Projection record_head(const Record *record)
{
    return record->settings ? *(const Projection *)record->settings : (Projection){record->parameter};
}

static void loss_backward(Pass *pass, const Record *record)
{
    Tensor x = record->in[0];
    Tensor d_x = pass_take(pass, x, x.columns);
    loss_run(pass, x, record_head(record), d_x);
    head_reduce(pass, record_head(record), d_x, REDUCE_SUM);
    tape_accumulate(pass, x, d_x);
}

static Tensor rows_gather(Pass *pass, Tensor x, Tensor rows)
{
    Tensor wanted = pass_take(pass, rows, x.columns);
    kernel_copy(pass->backend, &(CopyArgs){.to = wanted, .from = x, .from_rows = rows});
    return wanted;
}

static Tensor logits_gather(Pass *pass, Tensor x, Projection head)
{
    const Placement *place = pass->place;
    Tensor wanted = rows_gather(pass, x, pass->inputs->logit_rows);
    Range ids = {0, placement_shape(place, head.weight, x.dtype).rows};
    Tensor own = tensor_columns(pass_take_floats(pass, wanted, round_up(ids.count, LOGIT_ROW_MULTIPLE)), ids);
    head_project(pass, head, own, wanted);
    if (place->mesh.tensor.size == 1 || !head_is_cut(pass, head))
        return own;
    Tensor logits = pass_take_floats(pass, wanted, placement_spec(place, head.weight)->parts[0].rows);
    tensor_gather_columns(&place->mesh, pass->backend, pass->arena, place->leaves.total, logits, own);
    return logits;
}

static Boundary head_run(Pass *pass, Record record)
{
    Tensor state_rows = pass->inputs->steering.state_rows;
    if (pass->purpose == PURPOSE_PREDICT) {
        Tensor logits = logits_gather(pass, record.in[0], record_head(&record));
        return state_rows.rows ? (Boundary){2, {logits, rows_gather(pass, record.in[0], state_rows)}}
                               : boundary_of(logits);
    }
    if (pass->purpose == PURPOSE_EVALUATE)
        loss_run(pass, record.in[0], record_head(&record), (Tensor){0});
    else
        tape_record(pass, record);
    return (Boundary){0};
}

Boundary nn_language_head(Pass *pass, Tensor x, Parameter weight)
{
    ASSERT(placement_spec(pass->place, weight)->cut == CUT_ROWS);
    return head_run(pass, (Record){loss_backward, .in = {x}, .parameter = weight});
}

Boundary nn_class_head(Pass *pass, Tensor x, const Projection *classifier)
{
    ASSERT(placement_spec(pass->place, classifier->weight)->cut == CUT_NONE);
    return head_run(pass, (Record){loss_backward, .in = {x}, .settings = classifier});
}
