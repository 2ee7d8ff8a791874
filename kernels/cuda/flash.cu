/* Flash attention in bf16, after FlashAttention-2 (Dao): scores never leave the registers, and a running maximum
 * rescales what has been summed. The backward pass is one kernel for dQ and one for dK and dV, so that it needs no
 * atomics. Exponentials are taken in base 2.
 *
 * Heads are padded with zeros to SIZE. A warp owns ROWS vectors, and meets the other side's STEP at a time. */
#include "kernels/cuda/fragments.cuh"

/* What takes registers that the usual kernels cannot spare. */
using Variant = int;
enum : Variant { PLAIN = 0, PAGED = 1, DROPPING = 2, BIASED = 4 };

/* OWN says which side the rows are. */
template <Side OWN, int ROWS, int STEP>
DEVICE void dots_bias(Fragments<ROWS, STEP> &dots, const AttentionArgs &args, Segment segment, int head, int own,
                      int other)
{
    FOR_EACH (i, dots.LANE_ROWS) {
        FOR_EACH (j, dots.LANE_COLUMNS) {
            int row = own + fragment_row(i);
            int column = other + fragment_column(j);
            int distance = OWN == QUERIES ? key_distance(segment, row, column) : key_distance(segment, column, row);
            dots.at(i, j) += bias_at<Bf16>(args, head, distance);
        }
    }
}

/* Makes the dot products of pairs that do not meet weigh nothing. */
template <int ROWS, int STEP> DEVICE void dots_mask(Fragments<ROWS, STEP> &dots, const Band &band, int own, int other)
{
    if (band.holds_all(own, ROWS, other, STEP))
        return;
    FOR_EACH (i, dots.LANE_ROWS) {
        int first = band.first(own + fragment_row(i)) - other - fragment_column(0);
        int end = band.end(own + fragment_row(i)) - other - fragment_column(0);
        FOR_EACH (j, dots.LANE_COLUMNS)
            if (column_offset(j) < first || column_offset(j) >= end)
                dots.at(i, j) = -INFINITY;
    }
}

/* Of a lane's rows. The maxima are of dot products, and the sums are this lane's share. */
template <int ROWS, int SIZE> struct Softmax {
    Fragments<ROWS, SIZE> mixed;
    float maxima[ROWS / 8], sums[ROWS / 8];

    /* Turns the dot products into weights. */
    template <int STEP> DEVICE void advance(Fragments<ROWS, STEP> &dots, float scale)
    {
        FOR_EACH (i, dots.LANE_ROWS) {
            float maximum = maxima[i];
            FOR_EACH (j, dots.LANE_COLUMNS)
                maximum = fmaxf(maximum, dots.at(i, j));
            maximum = lanes_max<QUAD>(maximum);
            /* Under a window, a row may have seen no key yet. */
            float shift = maximum == -INFINITY ? 0.0f : maximum * scale;
            float shrinkage = quick_exp2(fmaf(maxima[i], scale, -shift));
            maxima[i] = maximum;
            sums[i] *= shrinkage;
            FOR_EACH (j, mixed.LANE_COLUMNS)
                mixed.at(i, j) *= shrinkage;
            FOR_EACH (j, dots.LANE_COLUMNS) {
                dots.at(i, j) = quick_exp2(fmaf(dots.at(i, j), scale, -shift));
                sums[i] += dots.at(i, j);
            }
        }
    }
};

template <int SIZE, int ROWS, int STEP> struct ForwardSheets {
    Sheet<FLASH_WARPS * ROWS, SIZE> q;
    Sheet<STEP, SIZE> k, v;
};

/* The values arrive while the keys are used, and the next keys while the values are. */
template <int SIZE, int ROWS, int STEP, Variant VARIANT>
KERNEL(FLASH_THREADS, 2)
flash_attend(BY_VALUE AttentionArgs args, int least_rows)
{
    Strip strip = strip_find<FLASH_WARPS * ROWS, QUERIES>(args);
    if (strip.count <= 0 || strip.segment.rows < least_rows)
        return;
    auto &sheets = shared_memory<ForwardSheets<SIZE, ROWS, STEP>>();
    int size = (int)args.head_size;
    int own = strip.first + warp_index() * ROWS;
    Vectors<Bf16> k = key_vectors<Bf16>(args, args.k, strip.segment, strip.head / group_size(args), VARIANT & PAGED);
    Vectors<Bf16> v = key_vectors<Bf16>(args, args.v, strip.segment, strip.head / group_size(args), VARIANT & PAGED);
    sheets.q.fill(query_vectors<Bf16>(args, args.q, strip.segment, strip.head), strip.first, size);
    sheets.k.fill(k, strip.met_first, size);
    Softmax<ROWS, SIZE> softmax = {};
    FOR_EACH (i, ROWS / 8)
        softmax.maxima[i] = -INFINITY;

    for (int first = strip.met_first; first < strip.met_end; first += STEP) {
        copies_finish();
        block_sync();
        sheets.v.fill(v, first, size);
        Fragments<ROWS, STEP> dots = sheets_dot<ROWS>(sheets.q, warp_index() * ROWS, sheets.k);
        if constexpr (VARIANT & BIASED)
            dots_bias<QUERIES>(dots, args, strip.segment, strip.head, own, first);
        dots_mask(dots, strip.band, own, first);
        copies_finish();
        block_sync();
        if (first + STEP < strip.met_end)
            sheets.k.fill(k, first + STEP, size);
        softmax.advance(dots, args.scale * LOG2_E);
        if constexpr (VARIANT & DROPPING) {
            FOR_EACH (i, dots.LANE_ROWS) {
                uint32_t row_key = row_dropout_key(args, strip.segment, strip.head, own + fragment_row(i));
                FOR_EACH (j, dots.LANE_COLUMNS)
                    dots.at(i, j) *= dropout_factor(&args.dropout, row_key, first + fragment_column(j));
            }
        }
        sheet_mix(softmax.mixed, dots, sheets.v);
    }

    FOR_EACH (i, ROWS / 8) {
        float sum = lanes_sum<QUAD>(softmax.sums[i]);
        softmax.sums[i] = 1.0f / sum;
        if (lane_index() % QUAD == 0 && own + fragment_row(i) < strip.segment.rows) {
            float *statistics = row_statistics(args, strip.segment, strip.head, own + fragment_row(i));
            store_one(statistics, softmax.maxima[i] * args.scale);
            store_one(statistics + 1, sum);
        }
    }
    fragments_store(softmax.mixed, query_vectors<Bf16>(args, args.out, strip.segment, strip.head), own, size,
                    [&](int i) { return softmax.sums[i]; });
}

/* What the backward pass needs of a query: the logarithm of its sum of exponentials, d_out . out, and its dropout key.
 */
using Note = Floats<ROW_NOTE_FLOATS>;

/* By the four lanes of a quad, which leave it in the workspace too. */
static DEVICE Note note_make(const AttentionBackwardArgs &args, const Strip &strip, int row)
{
    const AttentionArgs &forward = args.forward;
    int kept = (int)min_i64(row, strip.segment.rows - 1);
    const Bf16 *out = query_vectors<Bf16>(forward, forward.out, strip.segment, strip.head).at(kept);
    const Bf16 *d_out = query_vectors<Bf16>(forward, args.d_out, strip.segment, strip.head).at(kept);
    const float *statistics = row_statistics(forward, strip.segment, strip.head, kept);
    float dot = 0.0f;
    for (int column = lane_index() % QUAD * 8; column < forward.head_size; column += QUAD * 8) {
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
    float at[ROWS / 8][MOST_FLASH_BUCKETS][FLASH_THREADS];

    DEVICE void clear()
    {
        FOR_EACH (i, ROWS / 8)
            FOR_EACH (bucket, MOST_FLASH_BUCKETS)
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
KERNEL(FLASH_THREADS, 2)
flash_queries(BY_VALUE AttentionBackwardArgs args)
{
    const AttentionArgs &forward = args.forward;
    Strip strip = strip_find<FLASH_WARPS * ROWS, QUERIES>(forward);
    if (strip.count <= 0)
        return;
    auto &sheets = shared_memory<QuerySheets<SIZE, ROWS, STEP, VARIANT>>();
    int size = (int)forward.head_size;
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

/* A step of the walk over the queries that a strip of keys meets, in one head of its group after another. */
struct Walk {
    int head, first;
};

template <int SIZE, int ROWS, int STEP, Variant VARIANT>
KERNEL(FLASH_THREADS, 2)
flash_keys(BY_VALUE AttentionBackwardArgs args)
{
    const AttentionArgs &forward = args.forward;
    Strip strip = strip_find<FLASH_WARPS * ROWS, KEYS>(forward);
    if (strip.count <= 0)
        return;
    auto &sheets = shared_memory<BackwardSheets<SIZE, ROWS, STEP>>();
    int size = (int)forward.head_size;
    int own = strip.first + warp_index() * ROWS;
    int heads_end = (strip.head + 1) * group_size(forward);

    auto stage_fill = [&](int stage, Walk walk) {
        sheets.others[stage][0].fill(query_vectors<Bf16>(forward, forward.q, strip.segment, walk.head), walk.first,
                                     size);
        sheets.others[stage][1].fill(query_vectors<Bf16>(forward, args.d_out, strip.segment, walk.head), walk.first,
                                     size);
        int row = walk.first + (int)threadIdx.x;
        bool present = row < strip.segment.rows;
        if (threadIdx.x < STEP)
            copy_start(&sheets.notes[stage][threadIdx.x],
                       row_note(forward, strip.segment, walk.head, present ? row : 0), present);
    };
    sheets.own[0].fill(key_vectors<Bf16>(forward, forward.k, strip.segment, strip.head), strip.first, size);
    sheets.own[1].fill(key_vectors<Bf16>(forward, forward.v, strip.segment, strip.head), strip.first, size);
    Walk next = {strip.head * group_size(forward), strip.met_first};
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
    fragments_store(d_k, key_vectors<Bf16>(forward, args.d_k, strip.segment, strip.head), own, size,
                    [&](int) { return forward.scale; });
    fragments_store(d_v, key_vectors<Bf16>(forward, args.d_v, strip.segment, strip.head), own, size,
                    [](int) { return 1.0f; });
}

template <int SIZE, int ROWS, int STEP, Variant VARIANT>
static void attend_launch(Backend *backend, const AttentionArgs &args, int least_rows)
{
    Launch launch =
        over_strips<FLASH_WARPS * ROWS, QUERIES>(args, FLASH_THREADS, sizeof(ForwardSheets<SIZE, ROWS, STEP>));
    LAUNCH(backend, (flash_attend<SIZE, ROWS, STEP, VARIANT>), launch, args, least_rows);
}

/* Kernels with a bias always drop, if need be nothing. */
static AttentionArgs with_dropout(AttentionArgs args)
{
    args.dropout.scale = args.dropout.threshold ? args.dropout.scale : 1.0f;
    return args;
}

/* The shapes are the largest that fit in the registers. With a cache there are seldom many rows. */
void flash_forward(Backend *backend, const AttentionArgs &args, int least_rows)
{
    bool small = args.head_size <= 64;
    ASSERT(args.scale > 0.0f && !(args.keys.pages.data && args.dropout.threshold));
    if (args.bias.table.data && args.keys.pages.data)
        (small ? attend_launch<64, 16, 64, BIASED | PAGED> : attend_launch<128, 16, 32, BIASED | PAGED>)(backend, args,
                                                                                                         least_rows);
    else if (args.bias.table.data)
        (small ? attend_launch<64, 16, 64, BIASED | DROPPING>
               : attend_launch<128, 16, 32, BIASED | DROPPING>)(backend, with_dropout(args), least_rows);
    else if (args.keys.pages.data)
        (small ? attend_launch<64, 16, 64, PAGED> : attend_launch<128, 16, 64, PAGED>)(backend, args, least_rows);
    else if (args.dropout.threshold)
        (small ? attend_launch<64, 16, 64, DROPPING> : attend_launch<128, 16, 64, DROPPING>)(backend, args, least_rows);
    else
        (small ? attend_launch<64, 32, 64, PLAIN> : attend_launch<128, 32, 32, PLAIN>)(backend, args, least_rows);
}

template <int SIZE, int ROWS, int QUERIES_STEP, Variant VARIANT>
static void backward_launch(Backend *backend, const AttentionBackwardArgs &args)
{
    constexpr int KEYS_STEP = 32;
    constexpr int STRIP = FLASH_WARPS * ROWS;
    LAUNCH(backend, (flash_queries<SIZE, ROWS, QUERIES_STEP, VARIANT>),
           over_strips<STRIP, QUERIES>(args.forward, FLASH_THREADS,
                                       sizeof(QuerySheets<SIZE, ROWS, QUERIES_STEP, VARIANT>)),
           args);
    LAUNCH(backend, (flash_keys<SIZE, ROWS, KEYS_STEP, VARIANT>),
           over_strips<STRIP, KEYS>(args.forward, FLASH_THREADS, sizeof(BackwardSheets<SIZE, ROWS, KEYS_STEP>)), args);
}

void flash_backward(Backend *backend, const AttentionBackwardArgs &args)
{
    bool small = args.forward.head_size <= 64;
    if (args.forward.bias.table.data)
        (small ? backward_launch<64, 16, 32, BIASED | DROPPING>
               : backward_launch<128, 16, 16, BIASED | DROPPING>)(backend, {args.d_q, args.d_k, args.d_v, args.d_out,
                                                                            with_dropout(args.forward), args.d_bias});
    else if (args.forward.dropout.threshold)
        (small ? backward_launch<64, 16, 64, DROPPING> : backward_launch<128, 16, 32, DROPPING>)(backend, args);
    else
        (small ? backward_launch<64, 32, 32, PLAIN> : backward_launch<128, 16, 64, PLAIN>)(backend, args);
}
