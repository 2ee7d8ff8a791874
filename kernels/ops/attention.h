/* The arguments of attention: variable-length, with grouped queries (GQA), and optionally with a causal mask, a sliding
 * window, a paged KV cache, dropout and a relative position bias. Training, prefill and decoding all use it. */
#pragma once

#include "kernels/ops/elementwise.h"

enum {
    MAX_HEAD_DIM = 512,
    MAX_HEADS = 4096,
};

/* A segment is the query rows that attend to the same keys: a document, or the tokens that one request adds to its KV
 * cache. Under a causal mask the last row sees all keys, the row before it one fewer, and so on. Segments ascend in
 * their rows and keys. */
typedef struct {
    int32_t first_row, rows;
    int32_t first_key, keys; /* in slots */
} Segment;

/* Says which keys each query sees, and where they lie. Without a block table, slot s is row s of K and V. With one, it
 * is row block_table[s / kv_block_size] * kv_block_size + s % kv_block_size. */
typedef struct {
    Tensor segments;    /* [segments, 4] int32: a Segment in each row */
    int64_t max_keys;   /* no segment has more */
    Tensor block_table; /* [KV blocks of all segments, 1] int32; absent without a paged KV cache */
    int64_t kv_block_size;
} AttentionMetadata;

/* In T5's relative position bias, each head adds a number to q . k that depends on the bucket of the distance from the
 * query to the key. A segment's rows have the positions of its last keys. */
typedef struct {
    Tensor table; /* [heads, buckets], in the type of q; absent for no bias */
    /* [2 * max_distance + 1, 1] int32: the bucket of each distance from -max_distance to max_distance. Those beyond
     * share the bucket of the nearer end. */
    Tensor buckets;
} RelativeBias;

/* out = softmax(scale * (q k^T + bias)) v */
typedef struct {
    Tensor out;           /* [tokens, heads * head_dim] */
    Tensor softmax_stats; /* [tokens, heads * 2], an output: the largest score, and the sum of the exponentials */
    Tensor q;             /* [tokens, heads * head_dim] */
    Tensor k, v;          /* [key rows, kv_heads * head_dim] */
    AttentionMetadata metadata;
    int64_t head_dim;
    float scale;
    bool causal;
    int64_t sliding_window; /* under a causal mask, the most keys that a row sees; 0 for no limit */
    Dropout dropout;        /* applies to the probabilities */
    RelativeBias bias;
    void *workspace; /* as many bytes as KernelTable's attention_workspace asks for */
} AttentionArgs;

/* Every key must belong to exactly one segment, and there is no block table. */
typedef struct {
    Tensor d_q, d_k, d_v; /* shaped as q, k and v */
    Tensor d_out;
    AttentionArgs forward;
    Tensor d_bias; /* [tokens, heads * buckets] fp32, optional: each token's part of the gradient of the bias table */
} AttentionBackwardArgs;
