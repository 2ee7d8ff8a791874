/* train_step, at the end of this file: forward and backward with gradient accumulation, the gradients' reduction,
 * gradient clipping, and the AdamW update. All is queued on the device, and the host waits only for the totals. */
#include "models/training/step/train_step.h"

#include <math.h>
#include <string.h>

/* A step's results, over all ranks. */
typedef struct {
    int64_t loss; /* in units of GRADIENT_RESOLUTION */
    uint64_t fingerprint;
    ClipResult clip; /* it is the same on every rank already */
    int64_t loss_overflowed;
    int64_t attended_pairs;
    /* MAX_FUSED_PARTS * parameter + part of the last tensor whose gradient overflowed, or -1. The last is the one to
     * report, since the backward pass reached it first. */
    int64_t overflowed_tensor;
} StepTotals;

static void totals_combine(void *left, const void *right, int64_t bytes)
{
    StepTotals *sum = left;
    const StepTotals *other = right;
    sum->loss += other->loss;
    sum->fingerprint += other->fingerprint;
    sum->attended_pairs += other->attended_pairs;
    sum->loss_overflowed |= other->loss_overflowed;
    sum->overflowed_tensor = max_i64(sum->overflowed_tensor, other->overflowed_tensor);
}

/* Returns the keys that a query at this position of its document sees, summed over the layers. */
static int64_t keys_seen(const Model *model, int64_t position)
{
    int64_t full_layers = model->decoder_layer_count - model->sliding_layer_count;
    return full_layers * (position + 1) + model->sliding_layer_count * min_i64(position + 1, model->sliding_window);
}

/* Counts the pairs of a query and a key that self-attention works on. Of all the ranks that have the same sequences,
 * only the first does so. */
static int64_t attended_pairs_count(const Placement *placement, const Batch *batch)
{
    const Mesh *mesh = &placement->mesh;
    if (mesh->tensor.index || mesh->context.index || mesh->pipeline.index)
        return 0;
    Range rows = batch_local_rows(batch, dp_local_sequences(mesh, batch->shape.batch_size));
    int64_t length = batch->shape.sequence_length;
    int64_t pairs = 0;
    for (int64_t i = rows.first * length; i < range_end(rows) * length; i++)
        pairs += keys_seen(placement->model, batch->positions[i]);
    return pairs;
}

/* Returns the pairs in one document of `length`, of which a query sees at most `window` keys. */
static int64_t document_pairs(int64_t length, int64_t window)
{
    window = min_i64(window, length);
    return window * (window + 1) / 2 + (length - window) * window;
}

static double totals_attended(const StepTotals *totals, const Model *model, BatchShape shape)
{
    int64_t length = shape.sequence_length;
    int64_t full_layers = model->decoder_layer_count - model->sliding_layer_count;
    int64_t sequence_pairs = full_layers * document_pairs(length, length) +
                             model->sliding_layer_count * document_pairs(length, model->sliding_window);
    return (double)totals->attended_pairs / (double)max_i64(1, shape.batch_size * sequence_pairs);
}

/* This is the one point of a step at which the host waits for the device. */
static StepTotals totals_all_reduce(TrainState *state, int64_t attended_pairs)
{
    const Placement *placement = state->placement;
    const int64_t *local = train_state_download_totals(state);
    StepTotals totals = {
        /* Every tensor-parallel rank has computed the same loss, so only one of them counts it. */
        .loss = placement->mesh.tensor.index == 0 ? local[TOTAL_LOSS] : 0,
        .fingerprint = (uint64_t)local[TOTAL_FINGERPRINT],
        .loss_overflowed = local[TOTAL_LOSS_OVERFLOW],
        .attended_pairs = attended_pairs,
        .overflowed_tensor = -1,
    };
    memcpy(&totals.clip, local + TOTAL_CLIP_RESULT, sizeof totals.clip);
    for (int i = 0; i < placement->model->parameter_count; i++) {
        if (!local[TOTAL_OVERFLOWS + i])
            continue;
        int64_t element = local[TOTAL_OVERFLOWS + i] - 1;
        int64_t part =
            parameter_part_at(&placement->model->parameters[i], placement_leaves(placement, (Parameter){i}), element);
        totals.overflowed_tensor = (int64_t)MAX_FUSED_PARTS * i + part;
    }
    world_all_reduce(state->world, &totals, sizeof totals, totals_combine);
    return totals;
}

static double totals_loss(const StepTotals *totals, int64_t trained_tokens)
{
    if (totals->loss_overflowed || !trained_tokens)
        return NAN;
    return (double)totals->loss * GRADIENT_RESOLUTION;
}

static const char *totals_diverged_tensor(const StepTotals *totals, const Model *model)
{
    if (totals->overflowed_tensor < 0)
        return totals->loss_overflowed ? "loss" : NULL;
    const ParameterSpec *spec = &model->parameters[totals->overflowed_tensor / MAX_FUSED_PARTS];
    return spec->parts[totals->overflowed_tensor % MAX_FUSED_PARTS].name;
}

/* Each token's loss is scaled by the count over the global batch, so micro-batches and ranks simply add up. */
static float mean_loss_scale(int64_t trained_tokens)
{
    return trained_tokens ? (float)(1.0 / (double)trained_tokens) : 0.0f;
}

/* Gradient clipping by the global norm. It leaves its result in device memory, from where AdamW's kernel reads both
 * the factor to apply and whether the step has diverged. */
static const ClipResult *clip_grad_norm(TrainState *state, double max_norm)
{
    const Placement *placement = state->placement;
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++) {
        Tensor gradient = state->gradients.shards[parameter.index];
        if (!gradient.data || !placement_owns(placement, parameter))
            continue;
        SumSquaresArgs args = {
            .limbs = train_state_total(state, TOTAL_SQUARES),
            .gradient = gradient,
            .overflow = state->gradients.accumulators[parameter.index].overflow,
            .first_offset = placement_shard(placement, parameter).first * gradient.columns,
        };
        kernel_sum_squares(state->backend, &args);
    }

    /* The sum of squares and the overflow flags behind it are all-reduced together. */
    Tensor global = tensor_slice_rows(state->grad_norm_buffer, (Range){0, 1});
    Tensor receive_buffer = tensor_slice_rows(state->grad_norm_buffer, (Range){1, 1});
    Tensor local = tensor_slice_columns(state->totals, (Range){TOTAL_SQUARES, global.columns});
    kernel_copy(state->backend, &(CopyArgs){.to = global, .from = local});
    mesh_all_reduce(&placement->mesh, state->backend, global, receive_buffer);

    ClipResult *result = (ClipResult *)train_state_total(state, TOTAL_CLIP_RESULT);
    kernel_clip_gradient_norm(state->backend, &(ClipGradientNormArgs){result, global, max_norm});
    return result;
}

/* Updates this rank's shards with AdamW, which also adds them to the fingerprint, and starts to share them out. */
static void optimizer_step(TrainState *state, const OptimizerConfig *optimizer, double lr, const ClipResult *clip)
{
    state->store->wait(state->store);
    for (int i = 0; i < state->shard_update_count; i++) {
        const ShardUpdate *update = &state->shard_updates[i];
        AdamwArgs args = update->args;
        args.clip = clip;
        args.factors = adamw_factors(optimizer, lr, state->optimizer_steps + 1, update->has_weight_decay);
        kernel_adamw(state->backend, &args);
    }
    state->store->publish(state->store);
    train_state_add_fingerprint(state, state->frozen_slices);
}

StepResult train_step(TrainState *state, Executor *executor, const Batch *batch, const OptimizerConfig *optimizer,
                      double lr)
{
    int64_t trained_tokens = batch_count_trained_tokens(batch);

    executor_forward_backward(executor, batch, mean_loss_scale(trained_tokens));
    gradients_finish(&state->gradients);
    const ClipResult *clip = clip_grad_norm(state, optimizer->clip_norm);
    optimizer_step(state, optimizer, lr, clip);

    StepTotals totals = totals_all_reduce(state, attended_pairs_count(state->placement, batch));
    if (!totals.clip.diverged)
        state->optimizer_steps++;
    return (StepResult){
        .loss = totals_loss(&totals, trained_tokens),
        .grad_norm = totals.clip.diverged ? NAN : totals.clip.norm,
        .diverged_tensor = totals_diverged_tensor(&totals, state->placement->model),
        .fingerprint = totals.fingerprint,
        .rows = batch->shape.batch_size,
        .attended = totals_attended(&totals, state->placement->model, batch->shape),
    };
}

double eval_step(TrainState *state, Executor *executor, const Batch *batch)
{
    int64_t trained_tokens = batch_count_trained_tokens(batch);
    executor_forward_only(executor, batch, mean_loss_scale(trained_tokens));
    StepTotals totals = totals_all_reduce(state, 0);
    return totals_loss(&totals, trained_tokens);
}
