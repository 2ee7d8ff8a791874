/* Beside a column-parallel weight, A is replicated and B column-parallel. Beside a row-parallel one, A is row-parallel
 * and B replicated. So each sums by the rules of its own style, and only low-rank tensors pass between the ranks. */
#include "models/nn/ops/lora.h"

#include "models/nn/ops/dropout.h"
#include "models/nn/ops/linear.h"
#include "models/nn/sequence_parallel.h"

static LoraModules modules_of(const Pass *pass, const LoraSaved *saved)
{
    return lora_modules_of(pass->placement->model, saved->weight);
}

static bool has_style(const Pass *pass, const LoraSaved *saved, ParallelStyle style)
{
    return pass_spec(pass, saved->weight)->parallel_style == style;
}

/* Returns so many columns of a low-rank tensor, from the first of a module's. */
static Tensor low_rank_slice(Tensor low_rank, LoraModules modules, int index, int64_t count)
{
    int64_t first = 0;
    for (int i = 0; i < index; i++)
        first += modules.items[i].rank;
    return tensor_slice_columns(low_rank, (Range){first, count});
}

static Tensor columns_of_b(Tensor low_rank, LoraModules modules, int index)
{
    return low_rank_slice(low_rank, modules, index, modules.items[index].rank);
}

/* The first module of a fused A stands for all of them. */
static Tensor columns_of_a(const Pass *pass, Tensor low_rank, LoraModules modules, int index)
{
    int64_t ranks = placement_local_shape(pass->placement, modules.items[index].a, DTYPE_F32).rows;
    return low_rank_slice(low_rank, modules, index, ranks);
}

static Tensor output_columns(const Pass *pass, Tensor y, const LoraModule *module)
{
    PartitionedAxis outputs = parameter_row_axis(pass_spec(pass, module->weight), pass->placement->leaves);
    int64_t first = partitioned_axis_part(&outputs, (int)module->parts.first).first;
    int64_t end = range_end(partitioned_axis_part(&outputs, (int)range_end(module->parts) - 1));
    return tensor_slice_columns(y, (Range){first, end - first});
}

/* Selective activation checkpointing keeps the low-rank tensor, which is narrow and may need a collective. */
LoraSaved lora_alloc(Pass *pass, Tensor x, Parameter weight)
{
    LoraSaved saved = {.weight = weight};
    LoraModules modules = modules_of(pass, &saved);
    if (!modules.count)
        return saved;
    double dropout = pass->placement->model->lora->config.dropout;
    int64_t ranks = 0;
    for (int i = 0; i < modules.count; i++) {
        ranks += modules.items[i].rank;
        if (dropout > 0.0)
            saved.dropouts[i] = pass_dropout(pass, dropout);
    }
    Tensor rows = has_style(pass, &saved, ROW_PARALLEL) ? sp_own_rows(pass, x) : x;
    saved.low_rank = pass_alloc_kept(pass, rows, x.dtype, ranks);
    return saved;
}

void lora_scale(Pass *pass, const LoraModule *module, Tensor low_rank)
{
    if (module->scale != 1.0f)
        kernel_dropout(pass->backend, &(DropoutArgs){low_rank, low_rank, {.scale = module->scale}});
}

static void all_scale(Pass *pass, LoraModules modules, Tensor low_rank)
{
    for (int i = 0; i < modules.count; i++)
        if (!modules.items[i].a_part)
            lora_scale(pass, &modules.items[i], columns_of_a(pass, low_rank, modules, i));
}

static void mask_apply(Pass *pass, const LoraSaved *saved, int index, Tensor out, Tensor x)
{
    const ParameterSpec *spec = pass_spec(pass, saved->weight);
    PartitionedAxis columns = parameter_column_axis(spec, pass->placement->leaves);
    int64_t length = spec->reads_encoder_rows ? pass->inputs->encoder.length : pass_token_inputs(pass)->length;
    DropoutArgs args = {.out = out, .x = x, .dropout = saved->dropouts[index]};
    args.first_column = leaves_range(columns.leaves, spec->columns).first;
    args.dropout.first_row = pass->inputs->sequences.first * length;
    dropout_launch(pass, args, length);
}

/* Returns x as a module sees it. What dropout leaves is computed again in the backward pass, and never kept. */
static Tensor module_input(Pass *pass, const LoraSaved *saved, int index, Tensor x)
{
    if (!saved->dropouts[index].threshold)
        return x;
    Tensor dropped = pass_alloc(pass, x, x.columns);
    mask_apply(pass, saved, index, dropped, x);
    return dropped;
}

/* out += low_rank M, or with M transposed. */
static void expand(Pass *pass, Tensor out, Tensor low_rank, Parameter matrix, bool transposed)
{
    kernel_matmul(pass->backend, &(MatmulArgs){
                                     .out = out,
                                     .a = low_rank,
                                     .b = pass_weight(pass, matrix),
                                     .b_transposed = transposed,
                                     .inner = partitioned_axis_whole(low_rank.columns),
                                     .accumulates = true,
                                 });
    pass->flops += 2.0 * (double)tensor_numel(out) * (double)low_rank.columns;
}

static void shrink(Pass *pass, const LoraSaved *saved, Tensor x)
{
    LoraModules modules = modules_of(pass, saved);
    bool is_row_parallel = has_style(pass, saved, ROW_PARALLEL);
    Tensor sums = is_row_parallel ? sp_partial_alloc(pass, saved->low_rank) : saved->low_rank;
    int64_t arena_used = pass->arena->used;
    for (int i = 0; i < modules.count; i++) {
        if (modules.items[i].a_part)
            continue;
        Tensor input = module_input(pass, saved, i, x);
        linear_partial_sums(pass, columns_of_a(pass, sums, modules, i), input, (Linear){.weight = modules.items[i].a});
        pass->arena->used = arena_used;
    }
    if (is_row_parallel)
        sp_reduce(pass, saved->low_rank, sums);
    all_scale(pass, modules, saved->low_rank);
}

/* Returns the rows that B multiplies. */
static Tensor low_rank_gather(Pass *pass, const LoraSaved *saved)
{
    return has_style(pass, saved, COLUMN_PARALLEL) ? sp_all_gather(pass, saved->low_rank) : saved->low_rank;
}

void lora_forward(Pass *pass, const LoraSaved *saved, Tensor y, Tensor x)
{
    LoraModules modules = modules_of(pass, saved);
    if (!modules.count)
        return;
    int64_t arena_used = pass->arena->used;
    if (!pass->reuses_kept)
        shrink(pass, saved, x);
    Tensor low_rank = low_rank_gather(pass, saved);
    for (int i = 0; i < modules.count; i++) {
        const LoraModule *module = &modules.items[i];
        expand(pass, output_columns(pass, y, module), columns_of_b(low_rank, modules, i), module->b, true);
    }
    pass->arena->used = arena_used;
}

/* Returns the gradient of x A^T, for the rows that x has. */
static Tensor expand_backward(Pass *pass, const LoraSaved *saved, Tensor d_y)
{
    LoraModules modules = modules_of(pass, saved);
    bool is_column_parallel = has_style(pass, saved, COLUMN_PARALLEL);
    Tensor low_rank = low_rank_gather(pass, saved);
    Tensor d_low_rank = pass_alloc(pass, saved->low_rank, low_rank.columns);
    Tensor sums = is_column_parallel ? sp_partial_alloc(pass, d_low_rank) : d_low_rank;
    for (int i = 0; i < modules.count; i++) {
        Tensor d_out = output_columns(pass, d_y, &modules.items[i]);
        linear_input_gradient(pass, columns_of_b(sums, modules, i), d_out, modules.items[i].b);
        linear_weight_gradient(pass, d_out, columns_of_b(low_rank, modules, i), modules.items[i].b);
    }
    if (is_column_parallel)
        sp_reduce(pass, d_low_rank, sums);
    all_scale(pass, modules, d_low_rank);
    return has_style(pass, saved, ROW_PARALLEL) ? sp_all_gather(pass, d_low_rank) : d_low_rank;
}

static void shrink_backward(Pass *pass, const LoraSaved *saved, LoraModules modules, int index, Tensor d_x,
                            Tensor all_d_low_rank, Tensor x)
{
    Parameter a = modules.items[index].a;
    Tensor d_low_rank = columns_of_a(pass, all_d_low_rank, modules, index);
    int64_t arena_used = pass->arena->used;
    Tensor input = module_input(pass, saved, index, x);
    linear_weight_gradient(pass, d_low_rank, input, a);
    if (d_x.data && saved->dropouts[index].threshold) {
        Tensor d_input = input;
        linear_input_gradient(pass, d_input, d_low_rank, a);
        mask_apply(pass, saved, index, d_input, d_input);
        kernel_add(pass->backend, &(AddArgs){d_x, d_x, d_input});
    } else if (d_x.data) {
        expand(pass, d_x, d_low_rank, a, false);
    }
    pass->arena->used = arena_used;
}

void lora_backward(Pass *pass, const LoraSaved *saved, Tensor d_x, Tensor d_y, Tensor x)
{
    LoraModules modules = modules_of(pass, saved);
    if (!modules.count)
        return;
    int64_t arena_used = pass->arena->used;
    Tensor d_low_rank = expand_backward(pass, saved, d_y);
    for (int i = 0; i < modules.count; i++)
        if (!modules.items[i].a_part)
            shrink_backward(pass, saved, modules, i, d_x, d_low_rank, x);
    pass->arena->used = arena_used;
}
