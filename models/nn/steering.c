#include "models/nn/steering.h"

static bool unit_is_steered(const Unit *unit)
{
    return unit->is_layer && !unit->in_encoder;
}

static int64_t blocks_before(const Model *model, int unit)
{
    int64_t count = 0;
    for (int i = 0; i < unit; i++)
        count += unit_is_steered(&model->units[i]);
    return count;
}

int64_t steering_blocks(const Model *model)
{
    return model->hidden_size ? blocks_before(model, model->unit_count) : 0;
}

static bool pass_is_steered(const Pass *pass)
{
    return pass->inputs->steering.steers.rows && !pass_in_encoder(pass);
}

/* This block's part of a table that has `width` columns for each. */
static Tensor block_columns(const Pass *pass, Tensor table, int64_t width)
{
    return tensor_slice_columns(table, (Range){blocks_before(pass->placement->model, pass->unit) * width, width});
}

void steering_embed(Pass *pass, Tensor embedded)
{
    if (pass_is_steered(pass))
        kernel_noise(pass->backend, &(NoiseArgs){embedded, pass->inputs->steering.steers});
}

void steering_route(Pass *pass, Tensor logits, int64_t active_experts)
{
    const Steering *steering = &pass->inputs->steering;
    if (pass_is_steered(pass) && steering->routes.rows)
        kernel_forced_routing(pass->backend, &(ForcedRoutingArgs){.logits = logits,
                                                                  .seeded_rows = steering->steers,
                                                                  .seeds = block_columns(pass, steering->routes, 1),
                                                                  .top_k = active_experts});
}

void steering_reflect(Pass *pass, Tensor stream)
{
    const Steering *steering = &pass->inputs->steering;
    if (!pass_is_steered(pass) || !unit_is_steered(&pass->placement->model->units[pass->unit]))
        return;
    Tensor mirrors = pass_alloc_f32(pass, steering->mirrors, stream.columns);
    kernel_noise(pass->backend, &(NoiseArgs){mirrors, block_columns(pass, steering->mirrors, NOISE_ROW_WORDS)});
    kernel_reflect(pass->backend, &(ReflectArgs){stream, steering->steers, mirrors});
}
