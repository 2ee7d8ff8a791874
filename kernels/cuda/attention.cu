/* Attention in the reference's order, on tiles of 64 x 64 in which a thread has 4 x 4 chains. The maximum comes first,
 * so the scores are computed twice. In fast numerics it also takes the heads that the tensor cores cannot. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/decode.cuh"

constexpr int ROWS = 64;
constexpr int PITCH = ROWS + 4; /* keeps the rows that neighbouring threads read in different banks */
constexpr int SIDE = 16;        /* threads along each edge of a tile */

using Quad = Floats<4>;
using Sheet = float[ROWS][PITCH];

struct alignas(16) Sheets {
    Sheet left, right;
};

/* Four neighbouring own rows. Across, it has every 16th of the other side's rows, or four neighbouring elements. */
struct Chains {
    float at[4][4];
};

static DEVICE int own_at(int i)
{
    return (int)threadIdx.x / SIDE * 4 + i;
}

static DEVICE int other_at(int j)
{
    return (int)threadIdx.x % SIDE + j * SIDE;
}

#define FOR_CHAINS(i, j) \
    FOR_EACH (i, 4)      \
        FOR_EACH (j, 4)

template <typename T>
DEVICE void sheet_load(Sheet &sheet, Vectors<T> vectors, int first, int start, int size, float fill)
{
    int thread = thread_number_afresh();
    int column = thread % ROWS;
    UNROLLED_BY_4
    for (int turn = 0; turn < ROWS * ROWS / THREADS; turn++) {
        int row = turn * (THREADS / ROWS) + thread / ROWS;
        bool present = first + row < vectors.count && start + column < size;
        sheet[row][column] = present ? load_one(vectors.at(first + row) + start + column) : fill;
    }
}

/* The dot products of 64 own vectors with 64 others. They are filled up with -0 times +0, which changes no bit. */
template <typename T> DEVICE Chains tile_dot(Vectors<T> own, int own_first, Vectors<T> other, int other_first, int size)
{
    Sheets &sheets = shared_memory<Sheets>();
    Chains dots = {};
    for (int start = 0; start < size; start += ROWS) {
        block_sync();
        sheet_load(sheets.left, own, own_first, start, size, -0.0f);
        sheet_load(sheets.right, other, other_first, start, size, 0.0f);
        block_sync();
        ROLLED
        for (int term = 0; term < ROWS && start + term < size; term += 4) {
            Quad left[4];
            Quad right[4];
            FOR_EACH (i, 4) {
                left[i] = reinterpret_cast<const Quad &>(sheets.left[own_at(i)][term]);
                right[i] = reinterpret_cast<const Quad &>(sheets.right[other_at(i)][term]);
            }
            FOR_EACH (k, 4)
                FOR_CHAINS (i, j)
                    dots.at[i][j] = fmaf(left[i].at[k], right[j].at[k], dots.at[i][j]);
        }
    }
    return dots;
}

/* OWN says which side the tile's rows are. */
template <typename T, Side OWN>
DEVICE void tile_bias(Chains &dots, const AttentionArgs &args, const Strip &strip, int head, int other_first)
{
    int thread = thread_number_afresh();
    FOR_CHAINS (i, j) {
        int own = strip.first + thread / SIDE * 4 + i;
        int other = other_first + thread % SIDE + j * SIDE;
        int distance =
            OWN == QUERIES ? key_distance(strip.segment, own, other) : key_distance(strip.segment, other, own);
        dots.at[i][j] += bias_at<T>(args, head, distance);
    }
}

/* Masked terms are skipped, never multiplied by zero. */
template <bool MASKED> DEVICE void sheets_mix(Chains &sums, const Strip &strip, int other_first)
{
    const Sheets &sheets = shared_memory<Sheets>();
    ROLLED
    for (int term = 0; term < ROWS && other_first + term < strip.met_end; term += 4) {
        Quad weights[4];
        FOR_EACH (i, 4)
            weights[i] = reinterpret_cast<const Quad &>(sheets.left[own_at(i)][term]);
        FOR_EACH (k, 4) {
            Quad vector = reinterpret_cast<const Quad *>(sheets.right[term + k])[threadIdx.x % SIDE];
            FOR_CHAINS (i, j)
                if (!MASKED || strip.band.holds(strip.first + own_at(i), other_first + term + k))
                    sums.at[i][j] = fmaf(weights[i].at[k], vector.at[j], sums.at[i][j]);
        }
    }
}

/* A block's results cover WIDTH tiles of each vector's elements; the grid's layers share out wider heads. */
template <int WIDTH> DEVICE int first_element(int tile)
{
    return ((int)blockIdx.y * WIDTH + tile) * ROWS;
}

/* sums += weights . vectors, over the other side's 64 rows. */
template <int WIDTH, typename T>
DEVICE void tile_mix(Chains (&sums)[WIDTH], const Chains &weights, const Strip &strip, Vectors<T> vectors,
                     int other_first, int size)
{
    Sheets &sheets = shared_memory<Sheets>();
    FOR_EACH (tile, WIDTH) {
        block_sync();
        if (tile == 0)
            FOR_CHAINS (i, j)
                sheets.left[own_at(i)][other_at(j)] = weights.at[i][j];
        sheet_load(sheets.right, vectors, other_first, first_element<WIDTH>(tile), size, 0.0f);
        block_sync();
        if (strip.band.holds_all(strip.first, strip.count, other_first, ROWS))
            sheets_mix<false>(sums[tile], strip, other_first);
        else
            sheets_mix<true>(sums[tile], strip, other_first);
    }
}

/* Stores finish(i, sum, place) for each of a thread's sums in own row i. */
template <int WIDTH, typename T, typename Finish>
DEVICE void sums_store(const Chains (&sums)[WIDTH], const Strip &strip, Vectors<T> to, int size, Finish finish)
{
    int thread = thread_number_afresh();
    FOR_EACH (tile, WIDTH) {
        FOR_CHAINS (i, j) {
            int row = thread / SIDE * 4 + i;
            int column = first_element<WIDTH>(tile) + thread % SIDE * 4 + j;
            if (row < strip.count && column < size) {
                T *place = to.at(strip.first + row) + column;
                store_one(place, finish(i, sums[tile].at[i][j], place));
            }
        }
    }
}

/* Tiles start at multiples of 64 in the segment, so that a key's lane is the reference's. */
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared
#define FOR_TILES_MET(first, strip) \
    for (int first = (strip).met_first / ROWS * ROWS; (first) < (strip).met_end; (first) += ROWS)
// NOLINTEND(bugprone-macro-parentheses)

template <typename T, int WIDTH, bool BIASED>
KERNEL(THREADS, BIASED ? 3 - WIDTH : 2)
strips_attend(BY_VALUE AttentionArgs args, int least_rows)
{
    Strip strip = strip_find<ROWS, QUERIES, IN_ORDER>(args);
    if (strip.count <= 0 || strip.segment.rows < least_rows)
        return;
    int size = (int)args.head_dim;
    Vectors<T> q = query_vectors<T>(args, args.q, strip.segment, strip.head);
    Vectors<T> k =
        key_vectors<T>(args, args.k, strip.segment, strip.head / group_size(args), args.metadata.block_table.data);
    Vectors<T> v =
        key_vectors<T>(args, args.v, strip.segment, strip.head / group_size(args), args.metadata.block_table.data);

    float maxima[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    FOR_TILES_MET (first, strip) {
        Chains dots = tile_dot(q, strip.first, k, first, size);
        if constexpr (BIASED)
            tile_bias<T, QUERIES>(dots, args, strip, strip.head, first);
        FOR_CHAINS (i, j)
            if (strip.band.holds(strip.first + own_at(i), first + other_at(j)))
                maxima[i] = larger_of(maxima[i], dots.at[i][j] * args.scale);
    }
    FOR_EACH (i, 4)
        maxima[i] = lanes_max<SIDE>(maxima[i]) + 0.0f;

    float lanes[4][2] = {};
    Chains mixed[WIDTH] = {};
    FOR_TILES_MET (first, strip) {
        Chains weights = tile_dot(q, strip.first, k, first, size);
        if constexpr (BIASED)
            tile_bias<T, QUERIES>(weights, args, strip, strip.head, first);
        FOR_CHAINS (i, j) {
            weights.at[i][j] = portable_expf(weights.at[i][j] * args.scale - maxima[i]);
            if (strip.band.holds(strip.first + own_at(i), first + other_at(j)))
                lanes[i][j % 2] += weights.at[i][j];
        }
        if (args.dropout.threshold) {
            FOR_EACH (i, 4) {
                uint32_t row_key = row_dropout_key(args, strip.segment, strip.head,
                                                   strip.first + thread_number_afresh() / SIDE * 4 + i);
                FOR_EACH (j, 4)
                    weights.at[i][j] *= dropout_factor(&args.dropout, row_key, first + other_at(j));
            }
        }
        tile_mix(mixed, weights, strip, v, first, size);
    }
    float totals[4];
    FOR_EACH (i, 4) {
        totals[i] = lanes_sum<SIDE>(lanes[i][0] + lanes[i][1]);
        if (own_at(i) < strip.count && other_at(0) == 0 && blockIdx.y == 0) {
            float *statistics = row_statistics(args, strip.segment, strip.head, strip.first + own_at(i));
            store_one(statistics, maxima[i]);
            store_one(statistics + 1, totals[i]);
        }
    }
    sums_store(mixed, strip, query_vectors<T>(args, args.out, strip.segment, strip.head), size,
               [&](int i, float sum, const T *) { return sum / totals[i]; });
}

/* A warp for each row and head notes d_out . out, and the inverse of the row's sum. */
template <typename T> KERNEL(THREADS, 1) rows_note(BY_VALUE AttentionBackwardArgs args)
{
    const AttentionArgs &forward = args.forward;
    int heads = (int)(forward.q.columns / forward.head_dim);
    int64_t index = thread_index() / WARP;
    int row = (int)(index / heads);
    int head = (int)(index % heads);
    if (row >= forward.q.rows)
        return;
    float sum = 0.0f;
    for (int64_t i = head * forward.head_dim + lane_index(); i < (head + 1) * forward.head_dim; i += WARP)
        sum = fmaf(load_one(element<T>(args.d_out, row, i)), load_one(element<T>(forward.out, row, i)), sum);
    Quad note = {{lanes_sum(sum), 1.0f / load_one(row_statistics(forward, Segment{}, head, row) + 1),
                  float_from_bits(row_dropout_key(forward, Segment{}, head, row))}};
    if (lane_index() == 0)
        store(row_note(forward, Segment{}, head, row), note);
}

/* Turns q . k into probabilities and d_out . v into the gradients of q . k. OWN says which side the tile's rows are. */
template <Side OWN>
DEVICE void tile_differentiate(Chains &dots, Chains &gradients, const AttentionArgs &args, const Strip &strip, int head,
                               int other_first)
{
    FOR_EACH (query, 4) {
        int row = (int)min_i64(OWN == QUERIES ? strip.first + own_at(query) : other_first + other_at(query),
                               strip.segment.rows - 1);
        float maximum = load_one(row_statistics(args, strip.segment, head, row));
        Quad note = load<4>(row_note(args, strip.segment, head, row));
        FOR_EACH (key, 4) {
            float &dot = OWN == QUERIES ? dots.at[query][key] : dots.at[key][query];
            float &gradient = OWN == QUERIES ? gradients.at[query][key] : gradients.at[key][query];
            int index = OWN == QUERIES ? other_first + other_at(key) : strip.first + own_at(key);
            float kept = args.dropout.threshold ? dropout_factor(&args.dropout, float_bits(note.at[2]), index) : 1.0f;
            dot = portable_expf(dot * args.scale - maximum) * note.at[1];
            gradient = dot * (gradient * kept - note.at[0]) * args.scale;
            dot *= kept;
        }
    }
}

/* A thread for each row continues its buckets' sums, from the gradients that `tile_mix` left in the sheet. */
static DEVICE void sheet_sum_buckets(const AttentionBackwardArgs &args, const Strip &strip, int other_first)
{
    int own = thread_number_afresh();
    if (!args.d_bias.data || own >= strip.count || blockIdx.y > 0)
        return;
    const RelativeBias &bias = args.forward.bias;
    int row = strip.first + own;
    float *sums = row_bucket_sums(args, strip, row);
    for (int bucket = 0; other_first <= strip.met_first && bucket < bias.table.columns; bucket++)
        sums[bucket] = 0.0f;
    int first = (int)max_i64(other_first, strip.band.first(row));
    int end = (int)min_i64(other_first + ROWS, strip.band.end(row));
    if (first < end)
        buckets_add(&bias, sums, &shared_memory<Sheets>().left[own][first - other_first],
                    key_distance(strip.segment, row, first), end - first);
}

template <typename T, int WIDTH, bool BIASED>
KERNEL(THREADS, 3 - WIDTH)
queries_differentiate(BY_VALUE AttentionBackwardArgs args)
{
    const AttentionArgs &forward = args.forward;
    Strip strip = strip_find<ROWS, QUERIES, IN_ORDER>(forward);
    if (strip.count <= 0)
        return;
    int size = (int)forward.head_dim;
    Vectors<T> q = query_vectors<T>(forward, forward.q, strip.segment, strip.head);
    Vectors<T> d_out = query_vectors<T>(forward, args.d_out, strip.segment, strip.head);
    Vectors<T> k = key_vectors<T>(forward, forward.k, strip.segment, strip.head / group_size(forward));
    Vectors<T> v = key_vectors<T>(forward, forward.v, strip.segment, strip.head / group_size(forward));
    Chains d_q[WIDTH] = {};
    FOR_TILES_MET (first, strip) {
        Chains dots = tile_dot(q, strip.first, k, first, size);
        if constexpr (BIASED)
            tile_bias<T, QUERIES>(dots, forward, strip, strip.head, first);
        Chains gradients = tile_dot(d_out, strip.first, v, first, size);
        tile_differentiate<QUERIES>(dots, gradients, forward, strip, strip.head, first);
        tile_mix(d_q, gradients, strip, k, first, size);
        if constexpr (BIASED)
            sheet_sum_buckets(args, strip, first);
    }
    sums_store(d_q, strip, query_vectors<T>(forward, args.d_q, strip.segment, strip.head), size,
               [](int, float sum, const T *) { return sum; });
}

/* Each head of the group has its own chains, which then add in ascending order. */
template <typename T, int WIDTH, bool BIASED>
KERNEL(THREADS, 3 - WIDTH)
keys_differentiate(BY_VALUE AttentionBackwardArgs args)
{
    const AttentionArgs &forward = args.forward;
    Strip strip = strip_find<ROWS, KEYS, IN_ORDER>(forward);
    int size = (int)forward.head_dim;
    Vectors<T> k = key_vectors<T>(forward, forward.k, strip.segment, strip.head);
    Vectors<T> v = key_vectors<T>(forward, forward.v, strip.segment, strip.head);
    for (int member = 0; strip.count > 0 && member < group_size(forward); member++) {
        int head = strip.head * group_size(forward) + member;
        Vectors<T> q = query_vectors<T>(forward, forward.q, strip.segment, head);
        Vectors<T> d_out = query_vectors<T>(forward, args.d_out, strip.segment, head);
        Chains d_k[WIDTH] = {};
        Chains d_v[WIDTH] = {};
        FOR_TILES_MET (first, strip) {
            Chains dots = tile_dot(k, strip.first, q, first, size);
            if constexpr (BIASED)
                tile_bias<T, KEYS>(dots, forward, strip, head, first);
            Chains gradients = tile_dot(v, strip.first, d_out, first, size);
            tile_differentiate<KEYS>(dots, gradients, forward, strip, head, first);
            tile_mix(d_k, gradients, strip, q, first, size);
            tile_mix(d_v, dots, strip, d_out, first, size);
        }
        auto accumulate = [&](int, float sum, const T *place) { return member ? load_one(place) + sum : sum; };
        sums_store(d_k, strip, key_vectors<T>(forward, args.d_k, strip.segment, strip.head), size, accumulate);
        sums_store(d_v, strip, key_vectors<T>(forward, args.d_v, strip.segment, strip.head), size, accumulate);
    }
}

static bool suits_tensor_cores(const AttentionArgs &args)
{
    return args.q.dtype == DTYPE_BF16 && args.head_dim % 8 == 0 && args.head_dim <= MAX_FLASH_HEAD_SIZE &&
           args.bias.table.columns <= MAX_FLASH_BUCKETS && are_aligned(args.out, args.q, args.k, args.v);
}

/* Calls `run` with the element type, and the tiles across a head that one block takes. */
template <typename Run> static void width_choose(const AttentionArgs &args, Run run)
{
    if (args.q.dtype == DTYPE_BF16)
        run(Form<Bf16, 2>{});
    else
        args.head_dim > ROWS ? run(Form<float, 2>{}) : run(Form<float, 1>{});
}

template <int WIDTH, Side OWN> static Launch over_tiles(const AttentionArgs &args)
{
    Launch launch = over_strips<ROWS, OWN, IN_ORDER>(args, THREADS, sizeof(Sheets));
    launch.layers = ceil_div(args.head_dim, WIDTH * ROWS);
    return launch;
}

void cuda_attention_forward(Backend *backend, const AttentionArgs *args)
{
    bool decoded = (suits_tensor_cores(*args) && flash_decode(backend, *args)) || decode_attend(backend, *args);
    int least_rows = decoded ? 2 : 1;
    if (decoded && args->q.rows == args->metadata.segments.rows)
        return;
    if (suits_tensor_cores(*args)) {
        flash_forward(backend, *args, least_rows);
        return;
    }
    width_choose(*args, [&]<typename T, int WIDTH>(Form<T, WIDTH>) {
        auto attend = args->bias.table.data ? strips_attend<T, WIDTH, true> : strips_attend<T, WIDTH, false>;
        LAUNCH(backend, attend, over_tiles<WIDTH, QUERIES>(*args), *args, least_rows);
    });
}

void cuda_attention_backward(Backend *backend, const AttentionBackwardArgs *args)
{
    const AttentionArgs &forward = args->forward;
    ASSERT(!forward.metadata.block_table.data);
    if (suits_tensor_cores(forward) && are_aligned(args->d_q, args->d_k, args->d_v, args->d_out)) {
        flash_backward(backend, *args);
        return;
    }
    width_choose(forward, [&]<typename T, int WIDTH>(Form<T, WIDTH>) {
        LAUNCH(backend, rows_note<T>, Launch{ceil_div(tensor_numel(forward.q) / forward.head_dim, WARPS)}, *args);
        bool biased = forward.bias.table.data;
        auto over_queries = biased ? queries_differentiate<T, WIDTH, true> : queries_differentiate<T, WIDTH, false>;
        auto over_keys = biased ? keys_differentiate<T, WIDTH, true> : keys_differentiate<T, WIDTH, false>;
        LAUNCH(backend, over_queries, over_tiles<WIDTH, QUERIES>(forward), *args);
        LAUNCH(backend, over_keys, over_tiles<WIDTH, KEYS>(forward), *args);
    });
}
