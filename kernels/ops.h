/* The kernels that a back end provides, and their arguments. Arguments hold no host pointers, so a back end may copy
 * them and run the kernel later. `reference/` defines every result to the bit.
 *
 * A back end with fast numerics also takes activations and weights in bf16, and gradients in floats. It then computes
 * in floats in an order of its own, and agrees with the reference within the rounding of its types. */
#pragma once

#include "core/tensor.h"
#include "kernels/leaves.h"
#include "kernels/ops/sampling.h"

enum {
    GRADIENT_BLOCK_ROWS = 256, /* positions whose contributions to a parameter's gradient form one chain */
    MAX_HEAD_DIM = 512,        /* of attention */
    MAX_HEADS = 4096,
    MAX_EXPERTS = 1024,
    IGNORE_INDEX = -100,
    SUM_SQUARES_LIMBS = 6, /* of 32 bits each, kept in int64 so that sums of sums need no carry */
};

/* Gradients and losses are integers that count steps of this size. */
#define GRADIENT_RESOLUTION 0x1p-44

/* The block that starts at `row` of a tensor of activations. */
HOST_DEVICE Range gradient_block_at(Tensor activations, int64_t row)
{
    return (Range){row, min_i64(GRADIENT_BLOCK_ROWS, activations.length - row % activations.length)};
}

/* In all of its sequences. */
HOST_DEVICE int64_t gradient_block_count(Tensor activations)
{
    return activations.rows ? activations.rows / activations.length * ceil_div(activations.length, GRADIENT_BLOCK_ROWS)
                            : 0;
}

/* Where chains are rounded and added. A chain whose magnitude is not below `limit` adds nothing, and raises `*fault` to
 * one more than its element's offset. Sums in floats take chains as they are, and `square_sum` finds their faults. */
typedef struct {
    Tensor sums; /* absent for a frozen parameter */
    float limit;
    int64_t *overflow;
} GradientAccumulator;

/* to[to_rows[i]] = from[from_rows[i]]; an absent index stands for i. Floats may be narrowed to bf16 on the way. */
typedef struct {
    Tensor to, from;
    Tensor to_rows, from_rows;
} CopyArgs;

typedef struct {
    Tensor tensor;
} ClearArgs;

/* out = a + b, in floats or in wrapping integers. `out` may be either input. */
typedef struct {
    Tensor out, a, b;
} AddArgs;

typedef enum {
    REDUCE_SUM,
    REDUCE_MAX,
} Reduction;

/* Combines the rows of `parts` into one, in the halving tree. */
typedef struct {
    Tensor out, parts;
    Reduction reduction;
} TreeReduceArgs;

/* out = a b, or a b^T. In the second, b may lie in panels of any type of weights. With rows in bf16 that type is int8
 * or FP8, and the product includes the scales of either. */
typedef struct {
    Tensor out, a, b;
    bool b_transposed;
    PartitionedAxis inner;
} MatmulArgs;

/* sink += d_out^T x, block by block. */
typedef struct {
    GradientAccumulator accumulator;
    Tensor d_out, x;
    bool overwrites; /* only for sums in floats: what they held is not read */
} WeightGradientArgs;

/* `table` holds the rows of ids from `first_id`. Other ids give -0, which changes no bit of what it is added to, so a
 * sum over ranks copies the owner's row. It may lie in panels. */
typedef struct {
    Tensor out, table, ids;
    int64_t first_id;
} EmbeddingForwardArgs;

typedef struct {
    GradientAccumulator accumulator;
    Tensor d_out, ids;
    int64_t first_id;
} EmbeddingBackwardArgs;

/* dots[group][row] = sum(a * weight * b) over each group of a row's columns, in floats. The weight is optional, and as
 * wide as a row. */
typedef struct {
    Tensor dots, a, b, weight;
} RowDotsArgs;

/* For an RMSNorm over rows that are cut between ranks: each row's sum over all of its `width` columns. */
typedef struct {
    Tensor sums; /* one row of floats; absent if the kernel has whole rows */
    int64_t width;
} PartitionedRows;

/* Normalises x; or, given an addend, stores sum = x + addend and normalises that. A row may be several groups, each as
 * wide as the weight and with a column of its own in the statistics. Given `means` and a bias, it is LayerNorm. */
typedef struct {
    Tensor out, inverse_rms, sum;
    Tensor x, addend, weight;
    float epsilon;
    Tensor means, bias;
    PartitionedRows partitioned; /* of x * x */
} NormForwardArgs;

/* `x` is what was normalised. An optional `d_prior` is the gradient that x had already. Each group has its own chains.
 */
typedef struct {
    Tensor d_x;
    GradientAccumulator accumulator;
    Tensor d_out, d_prior, x, inverse_rms, weight;
    Tensor means;
    PartitionedRows partitioned; /* of d_out * weight * x */
} NormBackwardArgs;

/* Adds the vector to every row, in place, or if asked multiplies by it. Logits are floats even where the vector is
 * bf16. */
typedef struct {
    Tensor x, vector;
    bool multiplies;
} BiasOrScaleArgs;

typedef struct {
    GradientAccumulator accumulator;
    Tensor d_out;
} BiasBackwardArgs;

/* Which elements are dropped is a function of the key and of their place in the step's whole batch. */
typedef struct {
    uint64_t key;
    uint32_t threshold; /* the share of 2^32 that is dropped; with 0, attention does nothing */
    float scale;        /* of what is kept */
    int64_t first_row, first_head;
    float jitter; /* not for attention: if set, each element instead takes a uniform factor within this of 1 */
} Dropout;

/* It is its own backward pass. With a threshold of 0 it only scales. */
typedef struct {
    Tensor out, x;
    Dropout dropout;
    int64_t first_column;
} DropoutArgs;

/* Turns the pairs (i, i + w / 2) among the first w columns of every head in place, where the table is w wide. Its row p
 * is position p's cosines, then its sines. Turning back is the backward pass. */
typedef struct {
    Tensor x, cos_sin_cache, positions;
    int64_t head_dim;
    bool inverse;
} RopeArgs;

/* Query rows that see the same keys: a document, or what one request adds to its cache. Under a causal mask the last
 * row sees all keys, the row before it one fewer, and so on. Segments ascend in their rows and keys. */
typedef struct {
    int32_t first_row, rows;
    int32_t first_key, keys;
} Segment;

/* Key slot s lies in row pages[s / page_rows] * page_rows + s % page_rows, or without a table in row s. */
typedef struct {
    Tensor segments; /* one Segment a row */
    int64_t max_keys;
    Tensor block_table;
    int64_t kv_block_size;
} AttentionMetadata;

/* Each head adds a number to q . k, by the bucket of the distance from the query to the key. A segment's rows stand at
 * its last keys. */
typedef struct {
    Tensor table;   /* [heads, buckets], of the type of q; absent for no bias */
    Tensor buckets; /* of the distances from -reach to reach; those beyond share the bucket of the nearer end */
} RelativeBias;

typedef struct {
    Tensor out;
    Tensor softmax_stats; /* for each row and head, the largest score and the sum of the exponentials */
    Tensor q, k, v;
    AttentionMetadata metadata;
    int64_t head_dim;
    float scale;
    bool causal;
    int64_t sliding_window; /* under a causal mask, the most keys that a row sees; 0 for no limit */
    Dropout dropout;        /* of the probabilities */
    RelativeBias bias;
    void *workspace;
} AttentionArgs;

/* Every key must belong to exactly one segment. */
typedef struct {
    Tensor d_q, d_k, d_v;
    Tensor d_out;
    AttentionArgs forward;
    Tensor d_bias; /* optional: each row's share of the gradient of the bias's table, flattened, in floats */
} AttentionBackwardArgs;

/* Each is x times a gate between 0 and 1. */
typedef enum {
    ACTIVATION_SILU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_GELU_ERF,
    ACTIVATION_GELU_SIGMOID,
    ACTIVATION_RELU,
} Activation;

/* out = activation(gate) * up, where x is [gate, up]. */
typedef struct {
    Tensor out, x;
    Activation activation;
    Tensor row_count; /* if present, one index: the rows from it on are left alone */
} GatedActivationForwardArgs;

typedef struct {
    Tensor d_x, d_out, x;
    Activation activation;
    Tensor row_count;
} GatedActivationBackwardArgs;

/* out = activation(x). Given `d_out`, `out` is the gradient of x in place of the value. */
typedef struct {
    Tensor out, x, d_out;
    Activation activation;
} ActivationArgs;

typedef enum {
    SCORING_SOFTMAX,
    SCORING_SIGMOID,
} RouterScoring;

/* Where a router sends each token. All are dense, and floats in any numerics. */
typedef struct {
    Tensor scores;       /* of every expert */
    Tensor topk_ids;     /* the indices of the chosen experts, ascending */
    Tensor topk_weights; /* their scores, divided by the sum of those */
    RouterScoring scoring;
} Routing;

/* Chooses the experts whose scores are highest, once an optional bias of floats is added. Ties go to the lower index.
 */
typedef struct {
    Routing routing;
    Tensor logits, bias;
} RouterForwardArgs;

/* An optional `d_prior` is the gradient, in floats, that the logits had already. */
typedef struct {
    Tensor d_logits;
    Tensor d_topk_weights, d_prior;
    Routing routing;
} RouterBackwardArgs;

/* Adds to counts[sequence][expert], in int64, the choices of those tokens whose targets are counted. */
typedef struct {
    Tensor counts, topk_ids, targets;
} MoeCountTokensArgs;

/* A counted token's loss is scale * sum(probability * share), where an expert's share is of its sequence's counts. The
 * probabilities are a softmax of the logits. All are floats. */
typedef struct {
    Tensor losses, d_logits;
    Tensor probabilities, counts, targets;
    float scale;
} LoadBalancingLossArgs;

/* A routed row stands for one token's choice of one of this rank's experts. Such rows are sorted by expert and then by
 * token, so those of expert e and block b of the tokens start at bounds[e * blocks + b]. One more bound ends the last.
 * Tensors of routed rows have room for the most that there can be, and kernels write none beyond that bound. */
typedef struct {
    Tensor offsets;
    int64_t experts, blocks;
} ExpertGroups;

/* `places` has each choice's routed row, or -1 for another rank's expert. */
typedef struct {
    ExpertGroups groups;
    Tensor row_map, topk_ids;
    int64_t first_expert;
} MoeSortTokensArgs;

/* Copies each token's row of x to its places in `routed`, times the choice's weight if there are weights. Given
 * `results` of the experts, d_weights takes their dot products with x, and -0 for other ranks' experts. */
typedef struct {
    Tensor routed, x, row_map, topk_weights;
    Tensor d_topk_weights, expert_outputs;
} MoeDispatchArgs;

/* Sums each token's routed rows, times their weights if there are any. A leaf's are one chain, and a leaf of which the
 * token chose nothing gives -0. */
typedef struct {
    Tensor out, routed, row_map, topk_weights, topk_ids;
    PartitionedAxis experts;
} MoeCombineArgs;

/* Each group's rows of out = a b, or a b^T, with its own expert's b. The experts' matrices lie one below another in
 * `stack`, and in panels each starts on a new one. Every result is one chain. */
typedef struct {
    Tensor out, a, expert_weights;
    bool b_transposed;
    ExpertGroups groups;
} GroupedMatmulArgs;

/* Each expert's rows of the sink += d_out^T x over its group, block by block. */
typedef struct {
    GradientAccumulator accumulator;
    Tensor d_out, x;
    ExpertGroups groups;
    bool overwrites; /* as for a dense weight */
} GroupedWeightGradientArgs;

enum { NOISE_PARTS = 8, NO_ROUTE = -1 };

/* One row of a matrix of standard normal values, whose elements are dealt in equal runs to `parts` seeds. */
typedef struct {
    int32_t out_row; /* the row that it fills */
    int32_t row, rows, parts;
    int32_t rounding; /* the DType whose precision its values have */
    uint32_t seeds[NOISE_PARTS];
} NoiseRow;

/* A row that is steered, which is its input's place. */
typedef struct {
    NoiseRow input;
    int32_t reflector;
    int32_t route, step; /* the row of the routes' seeds, or NO_ROUTE; and what is mixed with its seed */
} SeededRow;

enum { NOISE_ROW_WORDS = sizeof(NoiseRow) / sizeof(int32_t), SEEDED_ROW_WORDS = sizeof(SeededRow) / sizeof(int32_t) };

/* Each row of `noises` starts with a Noise. */
typedef struct {
    Tensor out, noise_rows;
} NoiseArgs;

/* x -= 2 (x . m) m / (m . m) in place, for each steered row and its mirror m. Mirrors are floats. */
typedef struct {
    Tensor x, seeded_rows, reflectors;
} ReflectArgs;

/* Replaces a router's logits, which are floats, in each steered row that has a route. From a seeded expert on, so many
 * get falling logits above 100, and all others -10000. */
typedef struct {
    Tensor logits, seeded_rows;
    Tensor seeds; /* one column */
    int64_t top_k;
} ForcedRoutingArgs;

typedef struct {
    Tensor maxima, x;
} RowMaxArgs;

/* Turns logits into exp(logit - maximum) in place. Column 0 of `totals` is their sum over the owned leaves; column 1 is
 * the target's logit less the maximum, or -0 if the target lies elsewhere. */
typedef struct {
    Tensor logits, totals;
    Tensor maxima, targets;
    PartitionedAxis vocab_axis;
} SoftmaxSumsArgs;

/* Adds scale * loss of each counted row to `loss`, from totals over the whole vocabulary. If asked, it also turns the
 * exponentials into the gradient of the logits in place. */
typedef struct {
    GradientAccumulator loss;
    Tensor exponentials;
    Tensor totals, targets;
    int64_t first_id;
    float scale;
    bool wants_gradient;
} CrossEntropyArgs;

/* A rectangle of a logical tensor, whose elements are known by the tensor's key and their global indices. */
typedef struct {
    Tensor values;
    uint64_t key;
    int64_t first_row, first_column;
} TensorRegion;

typedef struct {
    TensorRegion region;
    float mean, init_std;
} InitNormalArgs;

typedef struct {
    uint64_t *sum;
    TensorRegion region;
} FingerprintArgs;

/* Adds the squares of a dense gradient's integers. Floats are first rounded to integers, as a sink with the widest
 * limit would round them, and the offsets of their faults count from `first_offset`. */
typedef struct {
    int64_t *limbs; /* SUM_SQUARES_LIMBS, the least significant first */
    Tensor gradient;
    int64_t *overflow;
    int64_t first_offset;
} SumSquaresArgs;

/* What is to become of a step's gradient. It is decided on the device, so that the host need not wait for it. */
typedef struct {
    double norm;
    double scale; /* of the integers: GRADIENT_RESOLUTION, times the clipping factor */
    int64_t diverged;
} ClipResult;

/* Clips by the global norm, as torch.nn.utils.clip_grad_norm_ does. */
typedef struct {
    ClipResult *result;
    Tensor totals;   /* summed over ranks: the limbs of the squares, then any number of faults */
    double max_norm; /* 0 never clips */
} ClipGradientNormArgs;

typedef struct {
    float weight_decay_factor;    /* 1 - rate * weight decay */
    float one_minus_beta1;        /* 1 - beta1 */
    float beta2;                  /* beta2 */
    float one_minus_beta2;        /* 1 - beta2 */
    float bias_correction2_rsqrt; /* 1 / sqrt(1 - beta2^t) */
    float epsilon;
    float step_size; /* rate / (1 - beta1^t) */
} AdamwFactors;

/* Where the tensors of an update lie in their logical ones, as for a Patch. */
typedef struct {
    uint64_t *sum;    /* NULL if no fingerprint is wanted */
    uint64_t keys[3]; /* of the weights and of the two moments */
    int64_t first_row, first_column;
} StateFingerprint;

/* All are dense. A gradient in integers is left zero, ready for the next step. If the step diverged, nothing else
 * changes. The weights and moments that are left add to the fingerprint. */
typedef struct {
    Tensor weights, first_moment, second_moment, gradient;
    Tensor weights_bf16; /* if present, takes the new weights in bf16 */
    const ClipResult *clip;
    AdamwFactors factors;
    StateFingerprint fingerprint;
} AdamwArgs;

/* Name, arguments, version, and the tensor that it works through. A kernel's version changes whenever its bits do. */
#define KERNEL_LIST(X)                                     \
    X(copy, CopyArgs, 1, from)                             \
    X(clear, ClearArgs, 1, tensor)                         \
    X(add, AddArgs, 1, out)                                \
    X(tree_reduce, TreeReduceArgs, 1, out)                 \
    X(matmul, MatmulArgs, 1, out)                          \
    X(weight_gradient, WeightGradientArgs, 1, x)           \
    X(embed_forward, EmbeddingForwardArgs, 1, out)         \
    X(embed_backward, EmbeddingBackwardArgs, 1, d_out)     \
    X(group_dots, RowDotsArgs, 1, a)                       \
    X(rms_norm_forward, NormForwardArgs, 1, x)             \
    X(rms_norm_backward, NormBackwardArgs, 1, x)           \
    X(bias_forward, BiasOrScaleArgs, 1, x)                 \
    X(bias_backward, BiasBackwardArgs, 1, d_out)           \
    X(dropout, DropoutArgs, 1, x)                          \
    X(rotary, RopeArgs, 1, x)                              \
    X(attention_forward, AttentionArgs, 1, out)            \
    X(attention_backward, AttentionBackwardArgs, 1, d_out) \
    X(swiglu_forward, GatedActivationForwardArgs, 1, x)    \
    X(swiglu_backward, GatedActivationBackwardArgs, 1, x)  \
    X(gelu, ActivationArgs, 1, x)                          \
    X(route_forward, RouterForwardArgs, 1, logits)         \
    X(route_backward, RouterBackwardArgs, 1, d_logits)     \
    X(tally, MoeCountTokensArgs, 1, topk_ids)              \
    X(balance, LoadBalancingLossArgs, 1, d_logits)         \
    X(group, MoeSortTokensArgs, 1, topk_ids)               \
    X(dispatch, MoeDispatchArgs, 1, x)                     \
    X(combine, MoeCombineArgs, 1, out)                     \
    X(expert_matmul, GroupedMatmulArgs, 1, out)            \
    X(expert_gradient, GroupedWeightGradientArgs, 1, x)    \
    X(noise, NoiseArgs, 1, noise_rows)                     \
    X(reflect, ReflectArgs, 1, seeded_rows)                \
    X(ladder, ForcedRoutingArgs, 1, seeded_rows)           \
    X(row_max, RowMaxArgs, 1, x)                           \
    X(softmax_sums, SoftmaxSumsArgs, 1, logits)            \
    X(cross_entropy, CrossEntropyArgs, 1, exponentials)    \
    X(sample, SampleArgs, 1, logits)                       \
    X(initialise, InitNormalArgs, 1, region.values)        \
    X(fingerprint, FingerprintArgs, 1, region.values)      \
    X(square_sum, SumSquaresArgs, 1, gradient)             \
    X(clip, ClipGradientNormArgs, 1, totals)               \
    X(adamw, AdamwArgs, 1, weights)
