/* The head and its loss as one op. Logits exist for one chunk of rows at a time, and each tensor rank holds only its
 * part of the vocabulary. Training does all of it in the backward pass, so the logits are computed once. */
#include "models/nn/ops.h"
#include "models/nn/tape.h"
#include "parallel/axes/tensor_parallel.h"

/* Tensor cores and wide loads need rows that start on 16 bytes, whatever the vocabulary. */
enum { LOGIT_ROW_MULTIPLE = 8 };

/* Whole sequences, or whole blocks of one. */
static Range chunk_at(const Pass *pass, Tensor x, int64_t row, int64_t vocabulary)
{
    int64_t most = max_i64(1, pass->max_chunk_logits / vocabulary / GRADIENT_BLOCK_ROWS) * GRADIENT_BLOCK_ROWS;
    if (x.length <= most)
        return range_chunk(x.rows, row, most / x.length * x.length);
    return (Range){row, min_i64(most, x.length - row % x.length)};
}

static bool head_is_cut(const Pass *pass, Linear head)
{
    return placement_spec(pass->placement, head.weight)->parallel_style == COLUMN_PARALLEL;
}

static void head_reduce(Pass *pass, Linear head, Tensor values, Reduction reduction)
{
    if (head_is_cut(pass, head))
        pass_all_reduce(pass, values, reduction);
}

static void head_project(Pass *pass, Linear head, Tensor logits, Tensor x)
{
    pass_project(pass, logits, x, head.weight);
    if (head.has_bias)
        kernel_bias_or_scale(pass->backend, &(BiasOrScaleArgs){logits, pass_weight(pass, head.bias)});
}

/* Adds a chunk's loss, and gives the gradient of its logits if asked. */
static Tensor chunk_loss(Pass *pass, Tensor x, Tensor targets, Linear head, bool wants_gradient)
{
    PartitionedAxis vocabulary =
        parameter_row_axis(placement_spec(pass->placement, head.weight), pass->placement->leaves);
    Range ids = {0, partitioned_axis_local_size(&vocabulary)};
    Tensor logits = tensor_slice_columns(pass_alloc(pass, x, round_up(ids.count, LOGIT_ROW_MULTIPLE)), ids);
    Tensor maxima = pass_alloc_f32(pass, x, 1);
    Tensor totals = pass_alloc_f32(pass, x, 2);

    head_project(pass, head, logits, x);
    kernel_row_max(pass->backend, &(RowMaxArgs){maxima, logits});
    head_reduce(pass, head, maxima, REDUCE_MAX);
    kernel_softmax_sums(
        pass->backend,
        &(SoftmaxSumsArgs){
            .logits = logits, .totals = totals, .maxima = maxima, .targets = targets, .vocab_axis = vocabulary});
    head_reduce(pass, head, totals, REDUCE_SUM);
    kernel_cross_entropy(pass->backend, &(CrossEntropyArgs){
                                            .loss = pass->loss,
                                            .exponentials = logits,
                                            .totals = totals,
                                            .targets = targets,
                                            .first_id = leaves_range(vocabulary.leaves, vocabulary.extents[0]).first,
                                            .scale = pass->loss_scale,
                                            .wants_gradient = wants_gradient,
                                        });
    return logits;
}

/* `d_x` is absent for the loss alone. */
static void loss_run(Pass *pass, Tensor x, Linear head, Tensor d_x)
{
    int64_t used = pass->arena->used;
    for (Range chunk = {0}; range_end(chunk) < x.rows; pass->arena->used = used) {
        chunk = chunk_at(pass, x, range_end(chunk), placement_spec(pass->placement, head.weight)->parts[0].rows);
        Tensor rows = tensor_slice_rows(x, chunk);
        Tensor d_logits =
            chunk_loss(pass, rows, tensor_slice_rows(pass->inputs->targets, chunk), head, d_x.data != NULL);
        if (!d_x.data)
            continue;
        pass_project_back(pass, tensor_slice_rows(d_x, chunk), d_logits, head.weight);
        pass_project_gradient(pass, d_logits, rows, head.weight);
        if (head.has_bias)
            pass_bias_gradient(pass, d_logits, head.bias);
    }
}

/* The record has a classifier's projection as its settings, or else a language model's weight. */
static Linear record_head(const TapeEntry *record)
{
    return record->settings ? *(const Linear *)record->settings : (Linear){record->parameter};
}

static void loss_backward(Pass *pass, const TapeEntry *record)
{
    Tensor x = record->in[0];
    Tensor d_x = pass_alloc(pass, x, x.columns);
    loss_run(pass, x, record_head(record), d_x);
    head_reduce(pass, record_head(record), d_x, REDUCE_SUM);
    tape_accumulate(pass, x, d_x);
}

static Tensor rows_gather(Pass *pass, Tensor x, Tensor rows)
{
    Tensor wanted = pass_alloc(pass, rows, x.columns);
    kernel_copy(pass->backend, &(CopyArgs){.to = wanted, .from = x, .from_rows = rows});
    return wanted;
}

static Tensor logits_gather(Pass *pass, Tensor x, Linear head)
{
    const Placement *place = pass->placement;
    Tensor wanted = rows_gather(pass, x, pass->inputs->logit_indices);
    Range ids = {0, placement_local_shape(place, head.weight, x.dtype).rows};
    Tensor own = tensor_slice_columns(pass_alloc_f32(pass, wanted, round_up(ids.count, LOGIT_ROW_MULTIPLE)), ids);
    head_project(pass, head, own, wanted);
    if (place->mesh.tensor.size == 1 || !head_is_cut(pass, head))
        return own;
    Tensor logits = pass_alloc_f32(pass, wanted, placement_spec(place, head.weight)->parts[0].rows);
    tp_all_gather_columns(&place->mesh, pass->backend, pass->arena, place->leaves.total, logits, own);
    return logits;
}

static HiddenStates head_run(Pass *pass, TapeEntry record)
{
    Tensor state_rows = pass->inputs->steering.state_rows;
    if (pass->mode == PASS_INFERENCE) {
        Tensor logits = logits_gather(pass, record.in[0], record_head(&record));
        return state_rows.rows ? (HiddenStates){2, {logits, rows_gather(pass, record.in[0], state_rows)}}
                               : hidden_states_of(logits);
    }
    if (pass->mode == PASS_EVALUATE)
        loss_run(pass, record.in[0], record_head(&record), (Tensor){0});
    else
        tape_record(pass, record);
    return (HiddenStates){0};
}

HiddenStates nn_lm_head(Pass *pass, Tensor x, Parameter weight)
{
    ASSERT(placement_spec(pass->placement, weight)->parallel_style == COLUMN_PARALLEL);
    return head_run(pass, (TapeEntry){.backward = loss_backward, .in = {x}, .parameter = weight});
}

HiddenStates nn_classifier_head(Pass *pass, Tensor x, const Linear *classifier)
{
    ASSERT(placement_spec(pass->placement, classifier->weight)->parallel_style == REPLICATED);
    return head_run(pass, (TapeEntry){.backward = loss_backward, .in = {x}, .settings = classifier});
}
