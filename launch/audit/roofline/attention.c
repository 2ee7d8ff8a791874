/* Timed cases of causal attention: over whole sequences in training, and over a paged KV cache in decoding. */
#include <math.h>

#include "core/math/random.h"
#include "launch/audit/roofline/cases.h"
#include "models/inference/engine/scheduled_batch.h"

/* A cache's pages are in no order. */
static AttentionMetadata keys_prepare(Rig *rig, int64_t slots)
{
    Workload work = rig->workload;
    int32_t rows = work.decoding ? 1 : (int32_t)work.length;
    Segment *segments = POOL_NEW(rig->pool, Segment, work.sequences);
    for (int32_t i = 0; i < work.sequences; i++)
        segments[i] = (Segment){
            .first_row = i * rows, .rows = rows, .first_key = i * (int32_t)slots, .keys = (int32_t)work.length};
    AttentionMetadata keys = {.segments = rig_given(rig, tensor_shape(DTYPE_I32, work.sequences, 4), segments),
                              .max_keys = work.length};
    if (!work.decoding)
        return keys;
    int64_t count = work.sequences * slots / KV_BLOCK_SIZE;
    int32_t *pages = POOL_NEW(rig->pool, int32_t, count);
    for (int64_t i = 0; i < count; i++)
        pages[i] = (int32_t)random_permute(1, (uint64_t)count, (uint64_t)i);
    keys.block_table = rig_given(rig, tensor_shape(DTYPE_I32, count, 1), pages);
    keys.kv_block_size = KV_BLOCK_SIZE;
    return keys;
}

/* It counts two products, over the pairs of a query and a key that the mask leaves. */
static AttentionArgs attention_prepare(Rig *rig)
{
    Workload work = rig->workload;
    int64_t head_size = work.model->head_dim;
    int64_t width = work.model->heads * head_size;
    int64_t kv_width = work.model->kv_heads * head_size;
    int64_t slots = round_up(work.length, work.decoding ? KV_BLOCK_SIZE : 1);
    AttentionArgs args = {.metadata = keys_prepare(rig, slots),
                          .head_dim = head_size,
                          .scale = 1.0f / sqrtf((float)head_size),
                          .causal = true};
    Tensor kv = rig_tensor(rig, tensor_shape(rig->numerics.activation, work.sequences * slots, 2 * kv_width),
                           TRAFFIC_ONCE, -2.0f, 2.0f);
    args.k = tensor_slice_columns(kv, (Range){0, kv_width});
    args.v = tensor_slice_columns(kv, (Range){kv_width, kv_width});
    args.q = rig_activations(rig, width);
    args.out = rig_activations(rig, width);
    args.softmax_stats = rig_tokens(rig, DTYPE_F32, 2 * work.model->heads);
    args.workspace = arena_alloc(rig->arena, rig->backend->kernels.attention_workspace(rig->backend, &args, false));
    double keys_of_a_row = work.decoding ? (double)work.length : 0.5 * (double)(work.length + 1);
    rig->flops = 4.0 * (double)(rig_rows(rig) * width) * keys_of_a_row;
    return args;
}

void attention_forward_prepare(Rig *rig, const TimedCase *timed)
{
    AttentionArgs args = attention_prepare(rig);
    rig_attention_forward(rig, &args);
}

/* It counts five products, as FlashAttention's authors do: the scores again, and four gradients. */
void attention_backward_prepare(Rig *rig, const TimedCase *timed)
{
    AttentionArgs forward = attention_prepare(rig);
    kernel_attention_forward(rig->backend, &forward);
    forward.workspace =
        arena_alloc(rig->arena, rig->backend->kernels.attention_workspace(rig->backend, &forward, true));
    AttentionBackwardArgs args = {.forward = forward, .d_out = rig_activations(rig, forward.q.columns)};
    args.d_q = rig_activations(rig, forward.q.columns);
    args.d_k = rig_activations(rig, forward.k.columns);
    args.d_v = rig_activations(rig, forward.v.columns);
    rig->flops *= 2.5;
    rig_attention_backward(rig, &args);
}

/* Every angle is 45 degrees, so that x keeps its size however often it is turned. */
void rotary_prepare(Rig *rig, const TimedCase *timed)
{
    const ModelShape *model = rig->workload.model;
    Tensor x = rig_tokens_shape(rig, rig->numerics.activation, (model->heads + model->kv_heads) * model->head_dim);
    Tensor table = tensor_shape(DTYPE_F32, rig->workload.length, model->head_dim);
    RopeArgs args = {.x = rig_tensor(rig, x, TRAFFIC_TWICE, -1.0f, 1.0f), .head_dim = model->head_dim};
    args.cos_sin_cache = rig_tensor(rig, table, TRAFFIC_NONE, sqrtf(0.5f), sqrtf(0.5f));
    args.positions = rig_ids(rig, table.rows);
    rig_rotary(rig, &args);
}
