/* The LM head fused with its cross-entropy loss. Logits exist for only one chunk of tokens at a time, and each
 * tensor-parallel rank holds only its part of the vocabulary, as in Megatron's vocab-parallel cross-entropy. Training
 * does all of this in the backward pass, so that the logits are computed once. */
#include "models/nn/ops/linear.h"
#include "models/nn/ops/trainable_tokens.h"
#include "models/nn/sequence_parallel.h"
#include "models/nn/tape.h"

/* Tensor cores and wide loads need each row of logits to start on 16 bytes, whatever the vocabulary's size. */
enum { LOGIT_ROW_MULTIPLE = 8 };

static int64_t head_vocab_size(const Pass *pass, Linear head)
{
    return pass_spec(pass, head.weight)->parts[0].rows;
}

static bool head_is_partitioned(const Pass *pass, Linear head)
{
    return pass_spec(pass, head.weight)->parallel_style == COLUMN_PARALLEL;
}

static void head_all_reduce(Pass *pass, Linear head, Tensor values, Reduction reduction)
{
    if (head_is_partitioned(pass, head))
        pass_all_reduce(pass, values, reduction);
}

/* A chunk is some whole sequences, or some whole gradient blocks of one. So chunking changes no gradient's bits. */
static Range chunk_at(const Pass *pass, Tensor x, int64_t row, int64_t vocab_size)
{
    int64_t max_rows = max_i64(1, pass->max_chunk_logits / vocab_size / GRADIENT_BLOCK_ROWS) * GRADIENT_BLOCK_ROWS;
    if (x.length <= max_rows)
        return range_chunk(x.rows, row, max_rows / x.length * x.length);
    return (Range){row, min_i64(max_rows, x.length - row % x.length)};
}

static void logits_forward(Pass *pass, Tensor logits, Tensor x, Linear head)
{
    linear_forward(pass, logits, x, head);
    trainable_tokens_logits(pass, logits, x, head.weight);
    if (pass->logit_scale != 0.0f)
        kernel_dropout(pass->backend, &(DropoutArgs){.out = logits, .x = logits, .dropout.scale = pass->logit_scale});
}

static Tensor optional_rows(Tensor tensor, Range rows)
{
    return tensor.data ? tensor_slice_rows(tensor, rows) : tensor;
}

/* Adds a chunk's loss. If asked, it returns the gradient of the logits, which the kernels compute in their place. */
static Tensor chunk_loss(Pass *pass, Tensor x, Range chunk, Linear head, bool wants_gradient)
{
    Tensor targets = tensor_slice_rows(pass->inputs->targets, chunk);
    PartitionedAxis vocab_axis = parameter_row_axis(pass_spec(pass, head.weight), pass->placement->leaves);
    int64_t local_ids = partitioned_axis_local_size(&vocab_axis);
    Tensor padded = pass_alloc(pass, x, round_up(local_ids, LOGIT_ROW_MULTIPLE));
    Tensor logits = tensor_slice_columns(padded, (Range){0, local_ids});
    Tensor maxima = pass_alloc_f32(pass, x, 1);
    Tensor totals = pass_alloc_f32(pass, x, 2); /* the sum of the exponentials, and the target's logit */

    logits_forward(pass, logits, x, head);
    kernel_row_max(pass->backend, &(RowMaxArgs){.maxima = maxima, .x = logits});
    head_all_reduce(pass, head, maxima, REDUCE_MAX);
    kernel_softmax_sums(pass->backend, &(SoftmaxSumsArgs){
                                           .logits = logits,
                                           .totals = totals,
                                           .maxima = maxima,
                                           .targets = targets,
                                           .vocab_axis = vocab_axis,
                                       });
    head_all_reduce(pass, head, totals, REDUCE_SUM);
    kernel_cross_entropy(pass->backend, &(CrossEntropyArgs){
                                            .loss = pass->loss,
                                            .exponentials = logits,
                                            .totals = totals,
                                            .targets = targets,
                                            .weights = optional_rows(pass->inputs->loss_weights, chunk),
                                            .logprobs = optional_rows(pass->inputs->logprobs, chunk),
                                            .first_id = leaves_range(vocab_axis.leaves, vocab_axis.extents[0]).first,
                                            .scale = pass->loss_scale,
                                            .wants_gradient = wants_gradient,
                                        });
    return logits;
}

/* Every rank runs a replicated head on all rows, but sequence parallelism sums its gradient over the ranks. */
static bool adds_head_gradient(const Pass *pass, Linear head)
{
    const Mesh *mesh = &pass->placement->mesh;
    return head_is_partitioned(pass, head) || !mesh->sequence_parallel || mesh->tensor.index == 0;
}

/* Adds the loss of all tokens, which is the same on every tensor-parallel rank. Unless `d_x` is absent, it also
 * computes all rows of that, the head's own gradient, and `d_tokens`. */
static void loss_run(Pass *pass, Tensor own_x, Linear head, Tensor d_x, TokenLogitGradient d_tokens)
{
    bool wants_gradient = d_x.data != NULL;
    Tensor x = sp_all_gather(pass, own_x);
    int64_t arena_used = pass->arena->used;
    for (int64_t row = 0; row < x.rows;) {
        Range chunk = chunk_at(pass, x, row, head_vocab_size(pass, head));
        Tensor rows = tensor_slice_rows(x, chunk);
        Tensor d_logits = chunk_loss(pass, rows, chunk, head, wants_gradient);
        token_logit_gradient_take(pass, &d_tokens, chunk, d_logits);
        if (wants_gradient)
            linear_input_gradient(pass, tensor_slice_rows(d_x, chunk), d_logits, head.weight);
        if (wants_gradient && adds_head_gradient(pass, head)) {
            linear_weight_gradient(pass, d_logits, rows, head.weight);
            if (head.has_bias)
                linear_bias_gradient(pass, d_logits, head.bias);
        }
        pass->arena->used = arena_used;
        row = range_end(chunk);
    }
}

typedef struct {
    Tensor x;
    Linear head;
} HeadSaved;

static void head_backward(Pass *pass, const void *context)
{
    const HeadSaved *saved = context;
    Tensor x = saved->x;
    if (!head_is_partitioned(pass, saved->head)) {
        Tensor all_d_x = pass_alloc(pass, sp_all_shape(pass, x), x.columns);
        loss_run(pass, x, saved->head, all_d_x, (TokenLogitGradient){0});
        tape_accumulate(pass, x, sp_own_rows(pass, all_d_x));
        return;
    }
    Tensor d_x = pass_alloc(pass, x, x.columns);
    Tensor partial = sp_partial_alloc(pass, d_x);
    TokenLogitGradient d_tokens = token_logit_gradient_alloc(pass, x, saved->head.weight);
    loss_run(pass, x, saved->head, partial, d_tokens);
    sp_reduce(pass, d_x, partial);
    trainable_tokens_head_backward(pass, &d_tokens, d_x, x);
    tape_accumulate(pass, x, d_x);
}

static Tensor rows_select(Pass *pass, Tensor x, Tensor indices)
{
    Tensor selected = pass_alloc(pass, indices, x.columns);
    kernel_copy(pass->backend, &(CopyArgs){.to = selected, .from = x, .from_rows = indices});
    return selected;
}

/* Returns [wanted tokens, vocab_size] in fp32, on every tensor-parallel rank. */
static Tensor logits_compute(Pass *pass, Tensor x, Linear head)
{
    const Placement *placement = pass->placement;
    Tensor wanted = rows_select(pass, x, pass->inputs->logit_indices);
    int64_t local_ids = placement_local_shape(placement, head.weight, x.dtype).rows;
    Tensor padded = pass_alloc_f32(pass, wanted, round_up(local_ids, LOGIT_ROW_MULTIPLE));
    Tensor local = tensor_slice_columns(padded, (Range){0, local_ids});
    logits_forward(pass, local, wanted, head);
    if (placement->mesh.tensor.size == 1 || !head_is_partitioned(pass, head))
        return local;
    Tensor logits = pass_alloc_f32(pass, wanted, head_vocab_size(pass, head));
    tp_all_gather_columns(&placement->mesh, pass->backend, pass->arena, placement->leaves.total, logits, local);
    return logits;
}

static HiddenStates head_forward(Pass *pass, Tensor x, Linear head)
{
    HiddenStates out = {0};
    if (pass->mode == PASS_TRAIN) {
        HeadSaved saved = {.x = x, .head = head};
        TAPE_RECORD(pass, head_backward, saved, {0});
    } else if (pass->mode == PASS_EVALUATE) {
        loss_run(pass, x, head, (Tensor){0}, (TokenLogitGradient){0});
    } else {
        out = hidden_states_of(logits_compute(pass, x, head));
        if (pass->inputs->hidden_state_indices.rows)
            out.tensors[out.count++] = rows_select(pass, x, pass->inputs->hidden_state_indices);
    }
    return out;
}

HiddenStates nn_lm_head(Pass *pass, Tensor x, Parameter weight)
{
    ASSERT(pass_spec(pass, weight)->parallel_style == COLUMN_PARALLEL);
    return head_forward(pass, x, (Linear){.weight = weight});
}

HiddenStates nn_classifier_head(Pass *pass, Tensor x, Linear classifier)
{
    ASSERT(pass_spec(pass, classifier.weight)->parallel_style == REPLICATED);
    return head_forward(pass, x, classifier);
}
