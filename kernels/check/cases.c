#include "kernels/check/cases.h"

Tensor tokens_draw(Bench *bench, int64_t most_length)
{
    int64_t length = bench_size(bench, most_length);
    Tensor tokens = tensor_shape(DTYPE_F32, length * draw_integer(&bench->draw, 1, length > 40 ? 2 : 20), 1);
    tokens.length = length;
    return tokens;
}

Tensor activations_draw(Bench *bench, Tensor tokens, int64_t columns, double scale)
{
    Tensor tensor = bench_floats(bench, tokens.rows, columns, scale);
    tensor.length = tokens.length;
    return tensor;
}

CutAxis axis_draw(Bench *bench, int most_parts, int64_t most_extent)
{
    int leaves = chance(bench, 3) ? 1 : (int)draw_integer(&bench->draw, 2, 11);
    CutAxis axis = {.leaves = {leaves, {0, leaves}}};
    for (Range *owned = &axis.leaves.owned; owned->count > 1 && chance(bench, 3);)
        *owned = chance(bench, 2) ? tree_left(*owned) : tree_right(*owned);
    axis.parts = (int)draw_integer(&bench->draw, 1, most_parts);
    for (int i = 0; i < axis.parts; i++)
        axis.extents[i] = round_up(leaves - 1 + bench_size(bench, most_extent / (bench->trial.brief ? 16 : 1)),
                                   bench->aligned ? 8 * leaves : 1);
    return axis;
}

void copy_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 60);
    int64_t columns = bench_width(bench, 5000);
    CopyArgs args = {0};
    args.to = bench_floats(bench, rows, columns, 1);
    args.from = chance(bench, 3) ? bench_state(bench, rows, columns, -1, 1) : bench_floats(bench, rows, columns, 1);
    if (chance(bench, 3))
        args.to_rows = bench_permutation(bench, rows);
    if (chance(bench, 3))
        args.from_rows = bench_indices(bench, bench_size(bench, rows), 0, rows - 1);
    kernel_copy(bench->backend, &args);
}

void clear_case(Bench *bench)
{
    int64_t columns = bench_width(bench, 9000);
    Tensor tensor = chance(bench, 2) ? bench_integers(bench, 3, columns, 64) : bench_weights(bench, 3, columns, 1, 2);
    kernel_clear(bench->backend, &(ClearArgs){tensor});
}

void add_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 20);
    int64_t columns = bench_width(bench, 5000);
    bool gradients = chance(bench, 2);
    Tensor tensors[3];
    for (int i = 0; i < 3; i++)
        tensors[i] = gradients ? bench_gradient(bench, rows, columns, bench->trial.fast ? 20 : 64)
                               : bench_floats(bench, rows, columns, 1);
    kernel_add(bench->backend, &(AddArgs){tensors[draw_integer(&bench->draw, 0, 2)], tensors[1], tensors[2]});
}

void tree_reduce_case(Bench *bench)
{
    int64_t columns = bench_width(bench, 20000);
    TreeReduceArgs args = {.reduction = chance(bench, 3) ? REDUCE_MAX : REDUCE_SUM};
    args.out = bench_floats(bench, 1, columns, 1);
    args.parts = bench_floats(bench, draw_integer(&bench->draw, 2, 11), columns, 1);
    kernel_tree_reduce(bench->backend, &args);
}

/* The brief check meets each type, and the longer ones each with every alignment. */
Tensor panels_draw(Bench *bench, int64_t rows, int64_t columns)
{
    static const DType types[] = {DTYPE_BF16, DTYPE_F16, DTYPE_F32};
    return bench_panels(bench, types[(bench->trial.seed + bench->trial.seed / 3) % 3], rows, columns);
}

Tensor scaled_panels_draw(Bench *bench, int64_t rows, int64_t columns)
{
    return bench_panels(bench, (bench->trial.seed + bench->trial.seed / 2) % 2 ? DTYPE_I8 : DTYPE_FP8, rows, columns);
}

/* As inference has them: the same weights for the rows of decoding, and for those of a prompt. */
static void stored_products_run(Bench *bench, Tensor (*b_draw)(Bench *, int64_t, int64_t), int64_t most_depth)
{
    MatmulArgs args = {.b_transposed = true, .depth = axis_draw(bench, 2, most_depth)};
    int64_t depth = cut_axis_size(&args.depth);
    args.b = b_draw(bench, bench_width(bench, 140), depth);
    int64_t most_rows[] = {2, 8, 40, min_i64(300, 3000000 / depth / args.b.rows)};
    for (int i = 0; i < COUNT_OF(most_rows); i++) {
        args.out = bench_floats(bench, bench_size(bench, most_rows[i]), args.b.rows, 1);
        args.a = bench_floats(bench, args.out.rows, depth, 1);
        kernel_matmul(bench->backend, &args);
    }
}

void matmul_case(Bench *bench)
{
    MatmulArgs args = {.depth = axis_draw(bench, MOST_PARTS, 700)};
    int64_t depth = cut_axis_size(&args.depth);
    int64_t columns = bench_width(bench, 300);
    int64_t rows = bench_size(bench, min_i64(2000, 6000000 / depth / columns));
    args.b_transposed = chance(bench, 2);
    args.out = chance(bench, 4) ? bench_statistics(bench, rows, columns, 0, 1) : bench_floats(bench, rows, columns, 1);
    args.a = bench_floats(bench, rows, depth, 1);
    args.b = args.b_transposed ? bench_floats(bench, columns, depth, 1) : bench_floats(bench, depth, columns, 1);
    kernel_matmul(bench->backend, &args);
    if (bench->trial.fast)
        return;
    stored_products_run(bench, panels_draw, 1500);
    stored_products_run(bench, scaled_panels_draw, 400);
}

void weight_gradient_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t rows = bench_width(bench, 420);
    int64_t columns = bench_width(bench, min_i64(300, 8000000 / tokens.rows / rows));
    WeightGradientArgs args = {.sink = bench_sink(bench, rows, columns)};
    args.d_out = activations_draw(bench, tokens, rows, chance(bench, 4) ? 100 : chance(bench, 2) ? 1 : 1e-9);
    args.x = activations_draw(bench, tokens, columns, 1);
    kernel_weight_gradient(bench->backend, &args);
}

void embed_forward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 300);
    int64_t width = bench_width(bench, 200);
    EmbedForwardArgs args = {.first_id = 5};
    args.out = bench_floats(bench, rows, width, 1);
    args.table = bench_floats(bench, 20, width, 1);
    args.ids = bench_indices(bench, rows, 0, 29);
    kernel_embed_forward(bench->backend, &args);
    if (bench->trial.fast)
        return;
    args.out = bench_floats(bench, rows, width, 1);
    args.table = panels_draw(bench, 70, width);
    args.ids = bench_indices(bench, rows, 0, 79);
    kernel_embed_forward(bench->backend, &args);
    args.out = bench_floats(bench, rows, width, 1);
    args.table = scaled_panels_draw(bench, 70, width);
    kernel_embed_forward(bench->backend, &args);
}

void embed_backward_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t width = bench_width(bench, 100);
    int64_t ids = bench_size(bench, 100);
    EmbedBackwardArgs args = {.sink = bench_sink(bench, ids, width), .first_id = 2};
    args.d_out = activations_draw(bench, tokens, width, 1);
    args.ids = bench_indices(bench, tokens.rows, 0, ids + 3);
    kernel_embed_backward(bench->backend, &args);
}

static int64_t groups_draw(Bench *bench)
{
    return chance(bench, 2) ? 1 : draw_integer(&bench->draw, 2, 3);
}

void group_dots_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    int64_t groups = draw_integer(&bench->draw, 1, 4);
    int64_t width = groups * bench_width(bench, 150);
    GroupDotsArgs args = {.dots = bench_statistics(bench, groups, rows, 0, 1)};
    args.a = args.b = bench_floats(bench, rows, width, 2);
    if (bench->trial.seed % 2) {
        args.b = bench_floats(bench, rows, width, 2);
        args.weight = bench_weights(bench, width, 1, 0.5, 1.5);
    }
    kernel_group_dots(bench->backend, &args);
}

/* For one group that is not centred, as if two ranks more had a part of each row. */
static WholeRows whole_rows_draw(Bench *bench, Tensor x, int64_t groups, Tensor means)
{
    if (groups > 1 || means.data || chance(bench, 2))
        return (WholeRows){0};
    return (WholeRows){bench_state(bench, 1, x.rows, (double)x.columns, 4.0 * (double)x.columns), 3 * x.columns};
}

void rms_norm_forward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    int64_t groups = groups_draw(bench);
    int64_t width = bench_width(bench, 600);
    RmsNormForwardArgs args = {.epsilon = 1e-5f};
    args.out = bench_floats(bench, rows, groups * width, 1);
    args.inverse_rms = bench_statistics(bench, rows, groups, 0, 1);
    args.x = bench_floats(bench, rows, groups * width, 3);
    args.weight = bench_weights(bench, width, 1, 0.5, 1.5);
    if (chance(bench, 2)) {
        args.addend = bench_floats(bench, rows, groups * width, 1);
        args.sum = bench_floats(bench, rows, groups * width, 1);
    }
    /* Centring a few values can leave little but their rounding. */
    if (chance(bench, 2) && (!bench->trial.fast || width >= 8)) {
        args.means = bench_statistics(bench, rows, groups, 0, 1);
        args.bias = bench_weights(bench, width, 1, -1, 1);
    }
    args.whole = whole_rows_draw(bench, args.x, groups, args.means);
    kernel_rms_norm_forward(bench->backend, &args);
}

void rms_norm_backward_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t groups = groups_draw(bench);
    int64_t width = bench_width(bench, 200 / groups);
    RmsNormBackwardArgs args = {.d_x = activations_draw(bench, tokens, groups * width, 1)};
    args.d_out = activations_draw(bench, tokens, groups * width, 1);
    args.x = activations_draw(bench, tokens, groups * width, 3);
    args.inverse_rms = bench_statistics(bench, tokens.rows, groups, 0.3, 1);
    args.weight = bench_weights(bench, width, 1, 0.5, 1.5);
    if (!chance(bench, 4))
        args.sink = bench_sink(bench, width, 1);
    if (chance(bench, 2))
        args.d_prior = activations_draw(bench, tokens, groups * width, 1);
    if (chance(bench, 2))
        args.means = bench_statistics(bench, tokens.rows, groups, -1, 1);
    args.whole = whole_rows_draw(bench, args.x, groups, args.means);
    kernel_rms_norm_backward(bench->backend, &args);
}

void bias_forward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    BiasForwardArgs args = {.x = bench_floats(bench, rows, bench_width(bench, 600), 1)};
    args.bias = bench_weights(bench, args.x.columns, 1, -1, 1);
    args.multiplies = bench->trial.seed % 2;
    kernel_bias_forward(bench->backend, &args);
}

void bias_backward_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    BiasBackwardArgs args = {.d_out = activations_draw(bench, tokens, bench_width(bench, 300), 1)};
    args.sink = bench_sink(bench, args.d_out.columns, 1);
    kernel_bias_backward(bench->backend, &args);
}

void dropout_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    DropoutArgs args = {.x = bench_floats(bench, rows, bench_width(bench, 400), 1)};
    args.out = bench_floats(bench, rows, args.x.columns, 1);
    args.dropout = dropout_draw(bench);
    args.first_column = bench_size(bench, 1000) - 1;
    args.dropout.jitter = bench->trial.seed % 4 == 1 ? 0.4f : 0.0f;
    kernel_dropout(bench->backend, &args);
}

void rotary_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 200);
    int64_t size = 2 * bench_width(bench, 70);
    RotaryArgs args = {.turn_back = chance(bench, 2)};
    args.head_size = size + (chance(bench, 2) ? bench_width(bench, 40) : 0);
    args.x = bench_floats(bench, rows, args.head_size * draw_integer(&bench->draw, 1, 4), 1);
    args.table = bench_state(bench, 9, size, -1, 1);
    args.positions = bench_indices(bench, rows, 0, 8);
    kernel_rotary(bench->backend, &args);
}

static Activation activation_draw(Bench *bench)
{
    return (Activation)(bench->trial.seed % (ACTIVATION_RELU + 1));
}

void swiglu_forward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    SwigluForwardArgs args = {.out = bench_floats(bench, rows, bench_width(bench, 400), 1)};
    args.x = bench_floats(bench, rows, 2 * args.out.columns, chance(bench, 3) ? 120 : 5);
    args.activation = activation_draw(bench);
    if (bench->trial.seed % 4 == 1)
        args.row_count = bench_indices(bench, 1, 0, rows);
    kernel_swiglu_forward(bench->backend, &args);
}

void swiglu_backward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    SwigluBackwardArgs args = {.d_out = bench_floats(bench, rows, bench_width(bench, 400), 1)};
    args.x = bench_floats(bench, rows, 2 * args.d_out.columns, chance(bench, 3) ? 120 : 5);
    args.d_x = bench_floats(bench, rows, args.x.columns, 1);
    args.activation = activation_draw(bench);
    if (bench->trial.seed % 4 == 1)
        args.row_count = bench_indices(bench, 1, 0, rows);
    kernel_swiglu_backward(bench->backend, &args);
}

void gelu_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    int64_t width = bench_width(bench, 400);
    GeluArgs args = {.x = bench_floats(bench, rows, width, chance(bench, 3) ? 30 : 3)};
    args.out = bench_floats(bench, rows, width, 1);
    if (bench->trial.seed % 2)
        args.d_out = bench_floats(bench, rows, width, 1);
    args.activation = activation_draw(bench);
    kernel_gelu(bench->backend, &args);
}

void row_max_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    RowMaxArgs args = {.x = bench_floats(bench, rows, bench_width(bench, 1500), 10)};
    args.maxima = bench_state(bench, rows, 1, 0, 1);
    kernel_row_max(bench->backend, &args);
}

void softmax_sums_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    SoftmaxSumsArgs args = {.vocabulary = axis_draw(bench, 1, 1500)};
    args.logits = bench_floats(bench, rows, cut_axis_size(&args.vocabulary), chance(bench, 3) ? 80 : 8);
    args.totals = bench_statistics(bench, rows, 2, 0, 1);
    args.maxima = bench_state(bench, rows, 1, 8, 9);
    args.targets = bench_indices(bench, rows, -1, args.vocabulary.extents[0] - 1);
    kernel_softmax_sums(bench->backend, &args);
}

void cross_entropy_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t width = bench_width(bench, 200);
    int32_t *targets = POOL_NEW(bench->pool, int32_t, tokens.rows);
    for (int64_t i = 0; i < tokens.rows; i++)
        targets[i] = chance(bench, 4) ? IGNORED_TARGET : (int32_t)draw_integer(&bench->draw, 0, width + 5);
    CrossEntropyArgs args = {.first_id = 3, .scale = 0.01f, .wants_gradient = !chance(bench, 4)};
    args.loss = bench_loss(bench);
    args.exponentials = activations_draw(bench, tokens, width, 1);
    args.totals = bench_statistics(bench, tokens.rows, 2, 1, 50);
    args.targets = bench_given(bench, tensor_shape(DTYPE_I32, tokens.rows, 1), targets);
    kernel_cross_entropy(bench->backend, &args);
}

static Patch patch_draw(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    int64_t columns = chance(bench, 4) ? 1 : bench_width(bench, 400);
    Patch patch = {bench_state(bench, rows, columns + 8, -1, 1), .key = bench->draw.key};
    patch.values = chance(bench, 2) ? patch.values : tensor_columns(patch.values, (Range){0, columns});
    patch.first_row = bench_size(bench, 100000);
    patch.first_column = bench_size(bench, 100000);
    return patch;
}

void initialise_case(Bench *bench)
{
    kernel_initialise(bench->backend, &(InitialiseArgs){patch_draw(bench), 1.0f, 0.02f});
}

void fingerprint_case(Bench *bench)
{
    uint64_t *sum = bench_integers(bench, 1, 1, 64).data;
    kernel_fingerprint(bench->backend, &(FingerprintArgs){sum, patch_draw(bench)});
}

void square_sum_case(Bench *bench)
{
    int64_t *limbs = bench_integers(bench, 1, SQUARE_SUM_LIMBS, 0).data;
    int64_t *fault = bench_integers(bench, 1, 1, 0).data;
    for (int bits = 64; bits > 0; bits -= 24)
        kernel_square_sum(bench->backend,
                          &(SquareSumArgs){limbs, bench_gradient(bench, 3, bench_width(bench, 9000), bits), fault});
}

static Verdict *verdict_place(Bench *bench, Verdict verdict)
{
    return bench_given(bench, tensor_shape(DTYPE_I64, 1, sizeof verdict / sizeof(int64_t)), &verdict).data;
}

void clip_case(Bench *bench)
{
    int64_t count = SQUARE_SUM_LIMBS + bench_size(bench, 2000);
    int64_t *totals = POOL_NEW(bench->pool, int64_t, count);
    for (int64_t limbs = draw_integer(&bench->draw, 0, SQUARE_SUM_LIMBS - 1), i = 0; i < limbs; i++)
        totals[i] = draw_integer(&bench->draw, 0, (int64_t)1 << 36);
    totals[draw_integer(&bench->draw, SQUARE_SUM_LIMBS, count - 1)] = chance(bench, 3);
    ClipArgs args = {verdict_place(bench, (Verdict){0}), .limit = chance(bench, 4) ? 0.0 : 1.0};
    args.totals = bench_given(bench, tensor_shape(DTYPE_I64, 1, count), totals);
    kernel_clip(bench->backend, &args);
}

void adamw_case(Bench *bench)
{
    int64_t columns = bench_width(bench, 9000);
    AdamwArgs args = {.factors = {0.999f, 0.1f, 0.99f, 0.01f, 3.1f, 1e-8f, 0.2f}};
    args.verdict =
        verdict_place(bench, (Verdict){.scale = 0.7 * GRADIENT_STEP, .diverged = bench->trial.seed % 7 == 6});
    args.weights = bench_state(bench, 3, columns, -1, 1);
    args.first_moment = bench_state(bench, 3, columns, -0.1, 0.1);
    args.second_moment = bench_state(bench, 3, columns, 0, 0.01);
    args.gradient = bench_gradient(bench, 3, columns, (int)draw_integer(&bench->draw, 1, 64));

    /* The reference narrows nothing, so there a copy stands in for it. */
    Tensor narrowed = bench_weights(bench, 3, columns, -1, 1);
    kernel_copy(bench->backend, &(CopyArgs){.to = narrowed, .from = args.weights});
    args.narrowed = bench->narrow ? narrowed : (Tensor){0};
    kernel_adamw(bench->backend, &args);
    if (!bench->narrow)
        kernel_copy(bench->backend, &(CopyArgs){.to = narrowed, .from = args.weights});
}
