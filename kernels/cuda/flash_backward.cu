/* The backward pass of flash attention: one kernel for dQ and one for dK and dV, so that it needs no atomics. */
#include "kernels/cuda/flash.cuh"
#include "kernels/cuda/partials.cuh"

/* What the backward pass needs of a query: the logarithm of its sum of exponentials, d_out . out, and its dropout key.
 */
using Note = Floats<ROW_TERM_FLOATS>;

/* By the four lanes of a quad, which leave it in the workspace too. */
static DEVICE Note note_make(const AttentionBackwardArgs &args, const Strip &strip, int row)
{
    const AttentionArgs &forward = args.forward;
    int kept = (int)min_i64(row, strip.segment.rows - 1);
    const Bf16 *out = query_vectors<Bf16>(forward, forward.out, strip.segment, strip.head).at(kept);
    const Bf16 *d_out = query_vectors<Bf16>(forward, args.d_out, strip.segment, strip.head).at(kept);
    const float *statistics = row_statistics(forward, strip.segment, strip.head, kept);
    float dot = 0.0f;
    for (int column = lane_index() % QUAD * 8; column < forward.head_dim; column += QUAD * 8) {
        Floats<8> a = load<8>(out + column);
        Floats<8> b = load<8>(d_out + column);
        FOR_EACH (i, 8)
            dot = fmaf(a.at[i], b.at[i], dot);
    }
    Note note = {{fmaf(load_one(statistics), LOG2_E, log2f(load_one(statistics + 1))), lanes_sum<QUAD>(dot),
                  float_from_bits(row_dropout_key(forward, strip.segment, strip.head, kept))}};
    if (lane_index() % QUAD == 0 && row == kept)
        store(row_note(forward, strip.segment, strip.head, row), note);
    return note;
}

/* Turns q . k into probabilities, and d_out . v into the gradients of the scores. */
template <Variant VARIANT, int ROWS, int STEP, typename NoteAt, typename KeyAt>
DEVICE void dots_differentiate(Fragments<ROWS, STEP> &dots, Fragments<ROWS, STEP> &gradients, const AttentionArgs &args,
                               NoteAt note_at, KeyAt key_at)
{
    FOR_EACH (j, dots.LANE_COLUMNS) {
        FOR_EACH (i, dots.LANE_ROWS) {
            const Note &note = note_at(i, j);
            float kept =
                VARIANT & DROPPING ? dropout_factor(&args.dropout, float_bits(note.at[2]), key_at(i, j)) : 1.0f;
            float probability = quick_exp2(fmaf(dots.at(i, j), args.scale * LOG2_E, -note.at[0]));
            gradients.at(i, j) = probability * (gradients.at(i, j) * kept - note.at[1]);
            dots.at(i, j) = probability * kept;
        }
    }
}

/* Each side has a pair of sheets: queries and d_out, or keys and values. The other side's take turns in two stages. */
template <int SIZE, int ROWS, int STEP> struct BackwardSheets {
    Sheet<FLASH_WARPS * ROWS, SIZE> own[2];
    Sheet<STEP, SIZE> others[2][2];
    Note notes[2][STEP];
};

/* Each lane keeps its own sums of the gradients in its rows' buckets, which lie in its own bank. */
template <int ROWS> struct BucketSums {
    float at[ROWS / 8][MAX_FLASH_BUCKETS][FLASH_THREADS];

    DEVICE void clear()
    {
        FOR_EACH (i, ROWS / 8)
            FOR_EACH (bucket, MAX_FLASH_BUCKETS)
                at[i][bucket][threadIdx.x] = 0.0f;
    }

    template <int STEP>
    DEVICE void add(Fragments<ROWS, STEP> &gradients, const RelativeBias &bias, Segment segment, int own, int other)
    {
        FOR_EACH (j, gradients.LANE_COLUMNS) {
            FOR_EACH (i, gradients.LANE_ROWS) {
                int distance = key_distance(segment, own + fragment_row(i), other + fragment_column(j));
                at[i][bucket_at(&bias, distance)][threadIdx.x] += gradients.at(i, j);
            }
        }
    }

    DEVICE void deliver(const AttentionBackwardArgs &args, const Strip &strip, int own) const
    {
        for (int bucket = 0; args.d_bias.data && bucket < args.forward.bias.table.columns; bucket++) {
            FOR_EACH (i, ROWS / 8) {
                float sum = lanes_sum<QUAD>(at[i][bucket][threadIdx.x]) * args.forward.scale;
                if (lane_index() % QUAD == 0 && own + fragment_row(i) < strip.segment.rows)
                    store_one(row_bucket_sums(args, strip, own + fragment_row(i)) + bucket, sum);
            }
        }
    }
};

template <int SIZE, int ROWS, int STEP> struct BiasedSheets : BackwardSheets<SIZE, ROWS, STEP> {
    BucketSums<ROWS> buckets;
};

template <int SIZE, int ROWS, int STEP, Variant VARIANT>
using QuerySheets =
    std::conditional_t<(VARIANT & BIASED) != 0, BiasedSheets<SIZE, ROWS, STEP>, BackwardSheets<SIZE, ROWS, STEP>>;

template <int SIZE, int ROWS, int STEP, Variant VARIANT>
KERNEL(FLASH_THREADS, FLASH_BLOCKS_ON_A_PROCESSOR)
flash_queries(BY_VALUE AttentionBackwardArgs args)
{
    const AttentionArgs &forward = args.forward;
    Strip strip = strip_find<FLASH_WARPS * ROWS, QUERIES, LONGEST_FIRST>(forward);
    if (strip.count <= 0)
        return;
    auto &sheets = shared_memory<QuerySheets<SIZE, ROWS, STEP, VARIANT>>();
    int size = (int)forward.head_dim;
    int own = strip.first + warp_index() * ROWS;
    int shared_head = strip.head / group_size(forward);
    auto stage_fill = [&](int stage, int first) {
        sheets.others[stage][0].fill(key_vectors<Bf16>(forward, forward.k, strip.segment, shared_head), first, size);
        sheets.others[stage][1].fill(key_vectors<Bf16>(forward, forward.v, strip.segment, shared_head), first, size);
    };
    sheets.own[0].fill(query_vectors<Bf16>(forward, forward.q, strip.segment, strip.head), strip.first, size);
    sheets.own[1].fill(query_vectors<Bf16>(forward, args.d_out, strip.segment, strip.head), strip.first, size);
    stage_fill(0, strip.met_first);
    Note notes[ROWS / 8];
    FOR_EACH (i, ROWS / 8)
        notes[i] = note_make(args, strip, own + fragment_row(i));
    if constexpr (VARIANT & BIASED)
        sheets.buckets.clear();

    Fragments<ROWS, SIZE> d_q = {};
    for (int first = strip.met_first, stage = 0; first < strip.met_end; first += STEP, stage ^= 1) {
        copies_finish();
        block_sync();
        if (first + STEP < strip.met_end)
            stage_fill(stage ^ 1, first + STEP);
        if (!strip.band.holds_any(own, ROWS, first, STEP))
            continue;
        Fragments<ROWS, STEP> dots = sheets_dot<ROWS>(sheets.own[0], warp_index() * ROWS, sheets.others[stage][0]);
        if constexpr (VARIANT & BIASED)
            dots_bias<QUERIES>(dots, forward, strip.segment, strip.head, own, first);
        dots_mask(dots, strip.band, own, first);
        Fragments<ROWS, STEP> gradients = sheets_dot<ROWS>(sheets.own[1], warp_index() * ROWS, sheets.others[stage][1]);
        dots_differentiate<VARIANT>(
            dots, gradients, forward, [&](int i, int) -> const Note & { return notes[i]; },
            [&](int, int j) { return first + fragment_column(j); });
        sheet_mix(d_q, gradients, sheets.others[stage][0]);
        if constexpr (VARIANT & BIASED)
            sheets.buckets.add(gradients, forward.bias, strip.segment, own, first);
    }
    if constexpr (VARIANT & BIASED)
        sheets.buckets.deliver(args, strip, own);
    fragments_store(d_q, query_vectors<Bf16>(forward, args.d_q, strip.segment, strip.head), own, size,
                    [&](int) { return forward.scale; });
}

/* Where KV heads are too few to fill the GPU, each group's query heads are split among several blocks. */
struct HeadSplit {
    int parts, heads; /* of a group, and in a part */
    Tensor d_k, d_v;  /* the first parts, if there are several */
};

/* A step of the walk over the queries that a strip of keys meets, in one head of its group after another. */
struct Walk {
    int head, first;
};

template <int SIZE, int ROWS, int STEP, Variant VARIANT>
KERNEL(FLASH_THREADS, FLASH_BLOCKS_ON_A_PROCESSOR)
flash_keys(BY_VALUE AttentionBackwardArgs args, BY_VALUE HeadSplit split)
{
    const AttentionArgs &forward = args.forward;
    Strip strip = strip_find<FLASH_WARPS * ROWS, KEYS, LONGEST_FIRST>(forward, split.parts);
    if (strip.count <= 0)
        return;
    auto &sheets = shared_memory<BackwardSheets<SIZE, ROWS, STEP>>();
    int size = (int)forward.head_dim;
    int own = strip.first + warp_index() * ROWS;
    int first_head = strip.head * group_size(forward) + strip.part * split.heads;
    int heads_end = (int)min_i64(first_head + split.heads, (int64_t)(strip.head + 1) * group_size(forward));

    auto stage_fill = [&](int stage, Walk walk) {
        sheets.others[stage][0].fill(query_vectors<Bf16>(forward, forward.q, strip.segment, walk.head), walk.first,
                                     size);
        sheets.others[stage][1].fill(query_vectors<Bf16>(forward, args.d_out, strip.segment, walk.head), walk.first,
                                     size);
        int row = walk.first + (int)threadIdx.x;
        bool present = row < strip.segment.rows;
        if (threadIdx.x < STEP)
            copy_start(&sheets.notes[stage][threadIdx.x],
                       present ? row_note(forward, strip.segment, walk.head, row) : forward.workspace, present);
    };
    sheets.own[0].fill(key_vectors<Bf16>(forward, forward.k, strip.segment, strip.head), strip.first, size);
    sheets.own[1].fill(key_vectors<Bf16>(forward, forward.v, strip.segment, strip.head), strip.first, size);
    Walk next = {first_head, strip.met_first};
    stage_fill(0, next);

    Fragments<ROWS, SIZE> d_k = {};
    Fragments<ROWS, SIZE> d_v = {};
    for (int stage = 0; next.head < heads_end; stage ^= 1) {
        copies_finish();
        block_sync();
        auto [head, first] = next;
        next = first + STEP < strip.met_end ? Walk{head, first + STEP} : Walk{head + 1, strip.met_first};
        if (next.head < heads_end)
            stage_fill(stage ^ 1, next);
        if (!strip.band.holds_any(own, ROWS, first, STEP))
            continue;
        Fragments<ROWS, STEP> dots = sheets_dot<ROWS>(sheets.own[0], warp_index() * ROWS, sheets.others[stage][0]);
        if constexpr (VARIANT & BIASED)
            dots_bias<KEYS>(dots, forward, strip.segment, head, own, first);
        dots_mask(dots, strip.band, own, first);
        Fragments<ROWS, STEP> gradients = sheets_dot<ROWS>(sheets.own[1], warp_index() * ROWS, sheets.others[stage][1]);
        dots_differentiate<VARIANT>(
            dots, gradients, forward,
            [&](int, int j) -> const Note & { return sheets.notes[stage][fragment_column(j)]; },
            [&](int i, int) { return own + fragment_row(i); });
        sheet_mix(d_v, dots, sheets.others[stage][1]);
        sheet_mix(d_k, gradients, sheets.others[stage][0]);
    }
    auto deliver = [&]<typename T>(T, const Tensor &keys, const Tensor &values, Segment segment) {
        fragments_store(d_k, key_vectors<T>(forward, keys, segment, strip.head), own, size,
                        [&](int) { return forward.scale; });
        fragments_store(d_v, key_vectors<T>(forward, values, segment, strip.head), own, size, [](int) { return 1.0f; });
    };
    Segment in_part = strip.segment;
    /* The part follows from the last head, which spares a register across the loop. */
    in_part.first_key += (heads_end - 1) % group_size(forward) / split.heads * (int)forward.k.rows;
    if (split.parts > 1)
        deliver(float{}, split.d_k, split.d_v, in_part);
    else
        deliver(Bf16{}, args.d_k, args.d_v, strip.segment);
}

/* Under a causal mask the longest block takes twice the mean, so it takes two waves of blocks to keep all busy. */
static HeadSplit head_split_choose(const Backend *backend, const AttentionBackwardArgs &args, int64_t strip_rows)
{
    const AttentionArgs &forward = args.forward;
    int64_t group = forward.q.columns / forward.k.columns;
    int64_t blocks = ceil_div(forward.k.rows, strip_rows) * (forward.k.columns / forward.head_dim);
    int64_t wave = (int64_t)FLASH_BLOCKS_ON_A_PROCESSOR * gpu_of(backend)->processors;
    int64_t wanted = 2 * blocks >= 3 * wave ? 1 : ceil_div(3 * wave, blocks);
    int64_t heads = ceil_div(group, max_i64(1, min_i64(wanted, partials_room(backend, 2 * tensor_numel(args.d_k)))));
    int64_t parts = ceil_div(group, heads);
    if (parts == 1)
        return {1, (int)heads};
    return {.parts = (int)parts,
            .heads = (int)heads,
            .d_k = partials_in_scratch(backend, args.d_k, 0),
            .d_v = partials_in_scratch(backend, args.d_v, parts)};
}

template <int SIZE, int ROWS, int QUERIES_STEP, Variant VARIANT>
static void backward_launch(Backend *backend, const AttentionBackwardArgs &args)
{
    constexpr int KEYS_STEP = 32;
    constexpr int STRIP = FLASH_WARPS * ROWS;
    LAUNCH(backend, (flash_queries<SIZE, ROWS, QUERIES_STEP, VARIANT>),
           over_strips<STRIP, QUERIES, LONGEST_FIRST>(args.forward, FLASH_THREADS,
                                                      sizeof(QuerySheets<SIZE, ROWS, QUERIES_STEP, VARIANT>)),
           args);
    HeadSplit split = head_split_choose(backend, args, STRIP);
    Launch launch = over_strips<STRIP, KEYS, LONGEST_FIRST>(args.forward, FLASH_THREADS,
                                                            sizeof(BackwardSheets<SIZE, ROWS, KEYS_STEP>));
    launch.blocks *= split.parts;
    LAUNCH(backend, (flash_keys<SIZE, ROWS, KEYS_STEP, VARIANT>), launch, args, split);
    if (split.parts > 1) {
        partials_sum(backend, args.d_k, split.d_k, split.parts);
        partials_sum(backend, args.d_v, split.d_v, split.parts);
    }
}

void flash_backward(Backend *backend, const AttentionBackwardArgs &args)
{
    bool small = args.forward.head_dim <= 64;
    if (args.forward.bias.table.data)
        (small ? backward_launch<64, 16, 32, BIASED | DROPPING>
               : backward_launch<128, 16, 16, BIASED | DROPPING>)(backend, {.d_q = args.d_q,
                                                                            .d_k = args.d_k,
                                                                            .d_v = args.d_v,
                                                                            .d_out = args.d_out,
                                                                            .forward = with_dropout(args.forward),
                                                                            .d_bias = args.d_bias});
    else if (args.forward.dropout.threshold)
        (small ? backward_launch<64, 16, 64, DROPPING> : backward_launch<128, 16, 32, DROPPING>)(backend, args);
    else
        (small ? backward_launch<64, 32, 32, PLAIN> : backward_launch<128, 16, 64, PLAIN>)(backend, args);
}
