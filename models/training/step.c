#include "models/training/step.h"

#include <math.h>

#include "optim/clip.h"

typedef struct {
    int64_t loss;
    int64_t squares[SQUARE_SUM_LIMBS];
    int64_t loss_faulted;
    /* One more than MOST_PARTS * parameter + part. The last is reported: the backward pass reached it first. */
    int64_t faulted;
} Totals;

static void totals_combine(void *left, const void *right, int64_t bytes)
{
    Totals *sum = left;
    const Totals *other = right;
    sum->loss += other->loss;
    for (int i = 0; i < SQUARE_SUM_LIMBS; i++)
        sum->squares[i] += other->squares[i];
    sum->loss_faulted |= other->loss_faulted;
    sum->faulted = max_i64(sum->faulted, other->faulted);
}

static Totals totals_collect(TrainState *state)
{
    const Placement *place = state->place;
    const int64_t *own = state_take_totals(state);
    /* Every tensor rank has computed the same loss. */
    Totals totals = {.loss = place->mesh.tensor.index == 0 ? own[TOTAL_LOSS] : 0,
                     .loss_faulted = own[TOTAL_LOSS_FAULT]};
    for (int i = 0; i < SQUARE_SUM_LIMBS; i++)
        totals.squares[i] = own[TOTAL_SQUARES + i];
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

static void squares_sum(TrainState *state)
{
    for (Parameter parameter = {0}; parameter.index < state->place->model->parameter_count; parameter.index++) {
        Tensor gradient = state->gradients.shards[parameter.index];
        if (gradient.data && placement_owns(state->place, parameter))
            kernel_square_sum(state->backend, &(SquareSumArgs){state_total(state, TOTAL_SQUARES), gradient});
    }
}

static void gradients_discard(TrainState *state)
{
    for (int i = 0; i < state->place->model->parameter_count; i++)
        if (state->gradients.shards[i].data)
            kernel_clear(state->backend, &(ClearArgs){state->gradients.shards[i]});
}

static void weights_update(TrainState *state, const Optimizer *optimizer, double rate, double gradient_norm)
{
    const Model *model = state->place->model;
    state->updates++;
    state->weights->settle(state->weights);
    for (int i = 0; i < model->parameter_count; i++) {
        if (!state->gradients.shards[i].data)
            continue;
        kernel_adamw(state->backend, &(AdamwArgs){
                                         .weights = state->weights->shards[i],
                                         .first_moment = state->moments[0][i],
                                         .second_moment = state->moments[1][i],
                                         .gradient = state->gradients.shards[i],
                                         .factors = adamw_factors(optimizer, rate, state->updates, gradient_norm,
                                                                  model->parameters[i].columns > 0),
                                     });
    }
    state->weights->publish(state->weights);
}

StepResult step_train(TrainState *state, Executor *executor, const Batch *batch, const Optimizer *optimizer,
                      double rate)
{
    int64_t targets = batch_count_targets(batch);
    executor_train(executor, batch, loss_scale(targets));
    gradients_finish(&state->gradients);
    squares_sum(state);
    Totals totals = totals_collect(state);

    StepResult result = {totals_loss(&totals, targets), NAN, .diverged = totals_diverged(&totals, state->place->model)};
    if (result.diverged) {
        gradients_discard(state);
    } else {
        result.gradient_norm = clip_norm_of(totals.squares);
        weights_update(state, optimizer, rate, result.gradient_norm);
    }
    result.fingerprint = state_fingerprint(state);
    return result;
}

double step_evaluate(TrainState *state, Executor *executor, const Batch *batch)
{
    int64_t targets = batch_count_targets(batch);
    executor_evaluate(executor, batch, loss_scale(targets));
    Totals totals = totals_collect(state);
    return totals_loss(&totals, targets);
}
