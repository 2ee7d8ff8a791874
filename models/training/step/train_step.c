#include "models/training/step/train_step.h"

#include <math.h>
#include <string.h>

typedef struct {
    int64_t loss;
    uint64_t fingerprint;
    ClipResult verdict; /* the same on every rank */
    int64_t loss_faulted;
    /* One more than MAX_FUSED_PARTS * parameter + part. The last is reported: the backward pass reached it first. */
    int64_t faulted;
} Totals;

static void totals_combine(void *left, const void *right, int64_t bytes)
{
    Totals *sum = left;
    const Totals *other = right;
    sum->loss += other->loss;
    sum->fingerprint += other->fingerprint;
    sum->loss_faulted |= other->loss_faulted;
    sum->faulted = max_i64(sum->faulted, other->faulted);
}

/* The one point at which the host waits for the device. */
static Totals totals_collect(TrainState *state)
{
    const Placement *place = state->placement;
    const int64_t *own = train_state_download_totals(state);
    /* Every tensor rank has computed the same loss. */
    Totals totals = {.loss = place->mesh.tensor.index == 0 ? own[TOTAL_LOSS] : 0,
                     .fingerprint = (uint64_t)own[TOTAL_FINGERPRINT],
                     .loss_faulted = own[TOTAL_LOSS_OVERFLOW]};
    memcpy(&totals.verdict, own + TOTAL_CLIP_RESULT, sizeof totals.verdict);
    for (int i = 0; i < place->model->parameter_count; i++)
        if (own[TOTAL_OVERFLOWS + i])
            totals.faulted =
                1 + MAX_FUSED_PARTS * i +
                parameter_part_at(&place->model->parameters[i], place->leaves, own[TOTAL_OVERFLOWS + i] - 1);
    world_all_reduce(state->world, &totals, sizeof totals, totals_combine);
    return totals;
}

static float loss_scale(int64_t targets)
{
    return targets ? (float)(1.0 / (double)targets) : 0.0f;
}

static double totals_loss(const Totals *totals, int64_t targets)
{
    return totals->loss_faulted || !targets ? NAN : (double)totals->loss * GRADIENT_RESOLUTION;
}

static const char *totals_diverged(const Totals *totals, const Model *model)
{
    if (totals->faulted)
        return model->parameters[(totals->faulted - 1) / MAX_FUSED_PARTS]
            .parts[(totals->faulted - 1) % MAX_FUSED_PARTS]
            .name;
    return totals->loss_faulted ? "loss" : NULL;
}

static const ClipResult *gradient_judge(TrainState *state, double limit)
{
    const Placement *place = state->placement;
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        Tensor gradient = state->gradients.shards[parameter.index];
        if (gradient.data && placement_owns(place, parameter))
            kernel_sum_squares(
                state->backend,
                &(SumSquaresArgs){.limbs = train_state_total(state, TOTAL_SQUARES),
                                  .gradient = gradient,
                                  .overflow = state->gradients.accumulators[parameter.index].overflow,
                                  .first_offset = placement_shard(place, parameter).first * gradient.columns});
    }
    Tensor pooled = tensor_slice_rows(state->grad_norm_buffer, (Range){0, 1});
    Tensor own = tensor_slice_columns(state->totals, (Range){TOTAL_SQUARES, pooled.columns});
    ClipResult *verdict = (ClipResult *)train_state_total(state, TOTAL_CLIP_RESULT);
    kernel_copy(state->backend, &(CopyArgs){.to = pooled, .from = own});
    mesh_all_reduce(&place->mesh, state->backend, pooled, tensor_slice_rows(state->grad_norm_buffer, (Range){1, 1}));
    kernel_clip_gradient_norm(state->backend, &(ClipGradientNormArgs){verdict, pooled, limit});
    return verdict;
}

static void weights_update(TrainState *state, const OptimizerConfig *optimizer, double rate, const ClipResult *verdict)
{
    state->store->wait(state->store);
    for (int i = 0; i < state->shard_update_count; i++) {
        AdamwArgs args = state->shard_updates[i].args;
        args.clip = verdict;
        args.factors =
            adamw_factors(optimizer, rate, state->optimizer_steps + 1, state->shard_updates[i].has_weight_decay);
        kernel_adamw(state->backend, &args);
    }
    state->store->publish(state->store);
}

StepResult train_step(TrainState *state, Executor *executor, const Batch *batch, const OptimizerConfig *optimizer,
                      double rate)
{
    int64_t targets = batch_count_trained_tokens(batch);
    executor_forward_backward(executor, batch, loss_scale(targets));
    gradients_finish(&state->gradients);
    weights_update(state, optimizer, rate, gradient_judge(state, optimizer->clip_norm));
    train_state_add_fingerprint(state, state->frozen_slices);

    Totals totals = totals_collect(state);
    state->optimizer_steps += !totals.verdict.diverged;
    return (StepResult){.loss = totals_loss(&totals, targets),
                        .grad_norm = totals.verdict.diverged ? NAN : totals.verdict.norm,
                        .diverged_tensor = totals_diverged(&totals, state->placement->model),
                        .fingerprint = totals.fingerprint};
}

double eval_step(TrainState *state, Executor *executor, const Batch *batch)
{
    int64_t targets = batch_count_trained_tokens(batch);
    executor_forward_only(executor, batch, loss_scale(targets));
    Totals totals = totals_collect(state);
    return totals_loss(&totals, targets);
}
