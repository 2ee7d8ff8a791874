#include "models/training/step.h"

#include <math.h>
#include <string.h>

typedef struct {
    int64_t loss;
    uint64_t fingerprint;
    Verdict verdict; /* the same on every rank */
    int64_t loss_faulted;
    /* One more than MOST_PARTS * parameter + part. The last is reported: the backward pass reached it first. */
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
    const Placement *place = state->place;
    const int64_t *own = state_take_totals(state);
    /* Every tensor rank has computed the same loss. */
    Totals totals = {.loss = place->mesh.tensor.index == 0 ? own[TOTAL_LOSS] : 0,
                     .fingerprint = (uint64_t)own[TOTAL_FINGERPRINT],
                     .loss_faulted = own[TOTAL_LOSS_FAULT]};
    memcpy(&totals.verdict, own + TOTAL_VERDICT, sizeof totals.verdict);
    for (int i = 0; i < place->model->parameter_count; i++)
        if (own[TOTAL_FAULTS + i])
            totals.faulted = 1 + MOST_PARTS * i +
                             parameter_part_at(&place->model->parameters[i], place->leaves, own[TOTAL_FAULTS + i] - 1);
    world_combine(state->world, &totals, sizeof totals, totals_combine);
    return totals;
}

static float loss_scale(int64_t targets)
{
    return targets ? (float)(1.0 / (double)targets) : 0.0f;
}

static double totals_loss(const Totals *totals, int64_t targets)
{
    return totals->loss_faulted || !targets ? NAN : (double)totals->loss * GRADIENT_STEP;
}

static const char *totals_diverged(const Totals *totals, const Model *model)
{
    if (totals->faulted)
        return model->parameters[(totals->faulted - 1) / MOST_PARTS].parts[(totals->faulted - 1) % MOST_PARTS].name;
    return totals->loss_faulted ? "loss" : NULL;
}

static const Verdict *gradient_judge(TrainState *state, double limit)
{
    const Placement *place = state->place;
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        Tensor gradient = state->gradients.shards[parameter.index];
        if (gradient.data && placement_owns(place, parameter))
            kernel_square_sum(state->backend,
                              &(SquareSumArgs){state_total(state, TOTAL_SQUARES), gradient,
                                               state->gradients.sinks[parameter.index].fault,
                                               placement_shard(place, parameter).first * gradient.columns});
    }
    Tensor pooled = tensor_rows(state->pooled, (Range){0, 1});
    Tensor own = tensor_columns(state->totals, (Range){TOTAL_SQUARES, pooled.columns});
    Verdict *verdict = (Verdict *)state_total(state, TOTAL_VERDICT);
    kernel_copy(state->backend, &(CopyArgs){.to = pooled, .from = own});
    mesh_sum(&place->mesh, state->backend, pooled, tensor_rows(state->pooled, (Range){1, 1}));
    kernel_clip(state->backend, &(ClipArgs){verdict, pooled, limit});
    return verdict;
}

static void weights_update(TrainState *state, const Optimizer *optimizer, double rate, const Verdict *verdict)
{
    state->weights->settle(state->weights);
    for (int i = 0; i < state->shard_update_count; i++) {
        AdamwArgs args = state->shard_updates[i].args;
        args.verdict = verdict;
        args.factors = adamw_factors(optimizer, rate, state->updates + 1, state->shard_updates[i].decays);
        kernel_adamw(state->backend, &args);
    }
    state->weights->publish(state->weights);
}

StepResult step_train(TrainState *state, Executor *executor, const Batch *batch, const Optimizer *optimizer,
                      double rate)
{
    int64_t targets = batch_count_targets(batch);
    executor_train(executor, batch, loss_scale(targets));
    gradients_finish(&state->gradients);
    weights_update(state, optimizer, rate, gradient_judge(state, optimizer->clip_norm));
    state_add_fingerprint(state, state->frozen);

    Totals totals = totals_collect(state);
    state->updates += !totals.verdict.diverged;
    return (StepResult){totals_loss(&totals, targets), totals.verdict.diverged ? NAN : totals.verdict.norm,
                        totals_diverged(&totals, state->place->model), totals.fingerprint};
}

double step_evaluate(TrainState *state, Executor *executor, const Batch *batch)
{
    int64_t targets = batch_count_targets(batch);
    executor_evaluate(executor, batch, loss_scale(targets));
    Totals totals = totals_collect(state);
    return totals_loss(&totals, targets);
}
