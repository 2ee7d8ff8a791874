#include "models/nn/pass.h"

#include "core/math/random.h"
#include "parallel/axes/tensor_parallel.h"

Tensor pass_alloc(Pass *pass, Tensor like, int64_t columns)
{
    return arena_alloc_tensor(pass->arena, tensor_shape_like(like, pass->placement->numerics.activation, columns));
}

Tensor pass_alloc_f32(Pass *pass, Tensor like, int64_t columns)
{
    return arena_alloc_tensor(pass->arena, tensor_shape_like(like, DTYPE_F32, columns));
}

Tensor pass_alloc_kept(Pass *pass, Tensor like, DType dtype, int64_t columns)
{
    return arena_alloc_tensor(pass->kept ? pass->kept : pass->arena, tensor_shape_like(like, dtype, columns));
}

/* The key depends on the step, the unit and the draw's place in the unit. So every layout, and a recomputation, drops
 * the same elements, and no mask is stored. */
Dropout pass_dropout(Pass *pass, double p)
{
    if (!pass_applies_dropout(pass))
        return (Dropout){0};
    uint64_t unit_key = random_bits(pass->inputs->rng_key, (uint64_t)pass->unit);
    int draw = pass->rng_draws++;
    return (Dropout){
        .key = random_bits(unit_key, (uint64_t)draw),
        .threshold = (uint32_t)(p * 0x1p32),
        .scale = (float)(1.0 / (1.0 - p)),
        .first_row = pass->inputs->sequences.first * pass_token_inputs(pass)->length,
    };
}

Tensor pass_weight_for(Pass *pass, Parameter parameter, WeightAccess access)
{
    ASSERT(!pass_tile_source(pass, parameter));
    if (pass->accesses)
        pass->accesses[parameter.index] |= access;
    if (!pass->weights)
        return placement_local_shape(pass->placement, parameter, pass->placement->numerics.weight);
    return pass->weights->acquire(pass->weights, pass->unit, parameter);
}

Tensor pass_weight(Pass *pass, Parameter parameter)
{
    return pass_weight_for(pass, parameter, ACCESS_WHOLE);
}

static bool accumulator_is_stale(const Pass *pass, Parameter parameter)
{
    return pass->stale_accumulators && pass->stale_accumulators[parameter.index];
}

GradientAccumulator pass_accumulator(const Pass *pass, Parameter parameter)
{
    if (!pass->accumulators)
        return (GradientAccumulator){0};
    GradientAccumulator accumulator = pass->accumulators[parameter.index];
    if (accumulator_is_stale(pass, parameter)) {
        kernel_clear(pass->backend, &(ClearArgs){accumulator.sums});
        pass->stale_accumulators[parameter.index] = false;
    }
    return accumulator;
}

bool pass_overwrites_accumulator(const Pass *pass, Parameter parameter, Tensor x)
{
    /* A kernel without rows is never launched, and the integer kernels only ever add. */
    if (!accumulator_is_stale(pass, parameter) || !tensor_numel(x) || pass->placement->numerics.gradient != DTYPE_F32)
        return false;
    pass->stale_accumulators[parameter.index] = false;
    return true;
}

void pass_all_reduce(Pass *pass, Tensor values, Reduction reduction)
{
    if (tensor_numel(values))
        tp_all_reduce(&pass->placement->mesh, pass->backend, pass->arena, values, reduction);
}

void pass_call_hook(Pass *pass, HookCall call)
{
    const ForwardHook *hook = pass->inputs->hook;
    if (!hook || pass_in_encoder(pass))
        return;
    call.layer = pass->placement->model->units[pass->unit].decoder_layer;
    hook->call(hook, pass, call);
}
