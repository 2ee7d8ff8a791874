/* The rows are replicated, so the head treats them as a small linear layer beside the vocabulary-parallel one. Its term
 * joins the input's gradient only after the all-reduce, since a place among the leaves would depend on the layout. */
#include "models/nn/ops/trainable_tokens.h"

#include "models/nn/ops/linear.h"
#include "models/nn/sequence_parallel.h"
#include "models/nn/trainable_tokens.h"

static const TrainableTokens *tokens_of(const Pass *pass, Parameter table)
{
    return trainable_tokens_of(pass->placement->model, table);
}

void trainable_tokens_lookup(Pass *pass, Tensor out, Parameter table)
{
    const TrainableTokens *tokens = tokens_of(pass, table);
    for (int i = 0; tokens && i < tokens->runs.count; i++) {
        TokenRun run = tokens->runs.items[i];
        kernel_embedding_forward(pass->backend,
                                 &(EmbeddingForwardArgs){
                                     .out = out,
                                     .table = tensor_slice_rows(pass_weight(pass, tokens->rows), run.rows),
                                     .ids = sp_own_rows(pass, pass_token_inputs(pass)->ids),
                                     .first_id = run.first_id,
                                     .keeps_other_rows = true,
                                 });
    }
}

void trainable_tokens_lookup_backward(Pass *pass, Tensor d_out, Parameter table)
{
    const TrainableTokens *tokens = tokens_of(pass, table);
    for (int i = 0; tokens && i < tokens->runs.count; i++) {
        TokenRun run = tokens->runs.items[i];
        GradientAccumulator accumulator = pass_accumulator(pass, tokens->rows);
        accumulator.sums = tensor_slice_rows(accumulator.sums, run.rows);
        kernel_embedding_backward(pass->backend, &(EmbeddingBackwardArgs){
                                                     .accumulator = accumulator,
                                                     .d_out = d_out,
                                                     .ids = sp_own_rows(pass, pass_token_inputs(pass)->ids),
                                                     .first_id = run.first_id,
                                                 });
    }
}

/* Where this rank's part of a run lies: among the columns of its logits, and among those of [tokens, ids]. */
typedef struct {
    Range of_logits, of_rows;
} RunColumns;

static RunColumns run_columns(const Pass *pass, const TrainableTokens *tokens, int index)
{
    Range local_ids = leaves_range(pass->placement->leaves, pass_spec(pass, tokens->table)->parts[0].rows);
    TokenRun run = token_run_within(tokens->runs.items[index], local_ids);
    return (RunColumns){{run.first_id - local_ids.first, run.rows.count}, run.rows};
}

void trainable_tokens_logits(Pass *pass, Tensor logits, Tensor x, Parameter table)
{
    const TrainableTokens *tokens = tokens_of(pass, table);
    if (!tokens)
        return;
    int64_t arena_used = pass->arena->used;
    Tensor replacing = arena_alloc_tensor(pass->arena, tensor_shape_like(x, logits.dtype, tokens->ids.count));
    linear_forward(pass, replacing, x, (Linear){.weight = tokens->rows});
    for (int i = 0; i < tokens->runs.count; i++) {
        RunColumns columns = run_columns(pass, tokens, i);
        if (columns.of_rows.count)
            kernel_copy(pass->backend, &(CopyArgs){.to = tensor_slice_columns(logits, columns.of_logits),
                                                   .from = tensor_slice_columns(replacing, columns.of_rows)});
    }
    pass->arena->used = arena_used;
}

TokenLogitGradient token_logit_gradient_alloc(Pass *pass, Tensor x, Parameter table)
{
    TokenLogitGradient gradient = {.table = table};
    const TrainableTokens *tokens = tokens_of(pass, table);
    if (tokens) {
        gradient.own = pass_alloc(pass, x, tokens->ids.count);
        gradient.partial = sp_partial_alloc(pass, gradient.own);
        kernel_clear(pass->backend, &(ClearArgs){gradient.partial});
    }
    return gradient;
}

/* Adding to zero turns -0 into +0, as the reduction does where there are other ranks. */
void token_logit_gradient_take(Pass *pass, const TokenLogitGradient *gradient, Range chunk, Tensor d_logits)
{
    if (!gradient->partial.columns)
        return;
    const TrainableTokens *tokens = tokens_of(pass, gradient->table);
    Tensor zeros = pass_alloc(pass, d_logits, tokens->ids.count);
    kernel_clear(pass->backend, &(ClearArgs){zeros});
    for (int i = 0; i < tokens->runs.count; i++) {
        RunColumns columns = run_columns(pass, tokens, i);
        if (!columns.of_rows.count)
            continue;
        Tensor from = tensor_slice_columns(d_logits, columns.of_logits);
        Tensor to = tensor_slice_columns(tensor_slice_rows(gradient->partial, chunk), columns.of_rows);
        Tensor zero = tensor_slice_columns(zeros, columns.of_rows);
        kernel_add(pass->backend, &(AddArgs){.out = to, .a = from, .b = zero});
        kernel_copy(pass->backend, &(CopyArgs){.to = from, .from = zero});
    }
}

void trainable_tokens_head_backward(Pass *pass, const TokenLogitGradient *gradient, Tensor d_x, Tensor x)
{
    if (!gradient->partial.columns)
        return;
    Parameter rows = tokens_of(pass, gradient->table)->rows;
    sp_reduce(pass, gradient->own, gradient->partial);
    linear_weight_gradient(pass, gradient->own, x, rows);
    Tensor term = pass_alloc(pass, x, x.columns);
    linear_input_gradient(pass, term, gradient->own, rows);
    kernel_add(pass->backend, &(AddArgs){.out = d_x, .a = d_x, .b = term});
}
