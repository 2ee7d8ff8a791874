/* Attention for segments of one row, where flash_decode.cu cannot do it. One kernel scores the keys, all side by side.
 * A second weighs the values: in exact numerics as one chain for each element, and in fast ones in splits of the keys.
 *
 * A block's warps are query heads that share their keys, so it reads those once. Whatever a row does not see is not
 * read, and counts as -0 times +0, which changes no bit of any sum. */
#include "kernels/cuda/decode.cuh"
#include "kernels/cuda/key_splits.cuh"

constexpr int TERMS = 128; /* of each chain, that pass through shared memory at a time */
constexpr int SPLIT_KEYS = 256;
constexpr int MAX_LAYERS = 128; /* so that one long segment does not give each short one thousands of idle blocks */

using Quad = Floats<4>;

/* One launch's segments, and their scratch memory, which has a row for each of their heads. */
struct Round {
    KeySplits splits;
    Tensor scores;
};

/* A block's share: up to WARPS heads of one segment's row. */
struct Team {
    Segment segment;
    int shared_head, first_head, heads;
    int first_key, end_key;
    int first_place; /* the first head's row of scratch memory */
};

HOST_DEVICE int64_t teams_in_a_group(const AttentionArgs &args)
{
    return ceil_div(args.q.columns / args.k.columns, WARPS);
}

static DEVICE Team team_find(const AttentionArgs &args, const Round &round, int number)
{
    int groups = (int)args.k.columns / (int)args.head_dim;
    int teams = (int)teams_in_a_group(args);
    int index = number / teams / groups;
    int member = number % teams * WARPS;
    Team team = {segment_at(&args.metadata, round.splits.first_segment + index), number / teams % groups};
    team.first_head = team.shared_head * group_size(args) + member;
    team.heads = (int)min_i64(WARPS, group_size(args) - member);
    team.first_key = (int)keys_first(&args, team.segment, 0);
    team.end_key = team.segment.keys;
    team.first_place = index * groups * group_size(args) + team.first_head;
    return team;
}

/* A thread's pieces of a rectangle of keys or values, on their way from the cache to shared memory. */
template <typename T, int N, int KEYS, int COLUMNS> struct Load {
    static constexpr int ACROSS = COLUMNS / N;
    Floats<N> pieces[KEYS * ACROSS / THREADS];

    DEVICE void fetch(const Vectors<T> &vectors, const Team &team, int first_key, int first_column, int size)
    {
        int column = first_column + (int)threadIdx.x % ACROSS * N;
        FOR_EACH (turn, KEYS * ACROSS / THREADS) {
            int key = first_key + (turn * THREADS + (int)threadIdx.x) / ACROSS;
            bool present = key >= team.first_key && key < team.end_key && column < size;
            pieces[turn] = present ? load<N>(vectors.at(key) + column) : Floats<N>{};
        }
    }

    template <int PITCH> DEVICE void put(float (&sheet)[KEYS][PITCH]) const
    {
        FOR_EACH (turn, KEYS * ACROSS / THREADS)
            reinterpret_cast<Floats<N> *>(sheet[(turn * THREADS + threadIdx.x) / ACROSS])[threadIdx.x % ACROSS] =
                pieces[turn];
    }
};

struct alignas(16) ScoreSheets {
    float queries[WARPS][TERMS];
    float keys[WARP][TERMS + 4]; /* keeps the lanes' quads in different banks */
};

/* A lane has one key's chain. The grid's layers share out the keys. */
template <typename T, int N> KERNEL(THREADS, 2) keys_score(BY_VALUE AttentionArgs args, BY_VALUE Round round)
{
    Team team = team_find(args, round, (int)blockIdx.x);
    if (team.segment.rows != 1)
        return;
    auto &sheets = shared_memory<ScoreSheets>();
    int size = (int)args.head_dim;
    bool works = warp_index() < team.heads;
    Vectors<T> k = key_vectors<T>(args, args.k, team.segment, team.shared_head, true);
    const T *query = query_vectors<T>(args, args.q, team.segment, team.first_head + warp_index()).at(0);
    for (int first = (team.first_key / WARP + (int)blockIdx.y) * WARP; first < team.end_key;
         first += (int)gridDim.y * WARP) {
        float dot = 0.0f;
        for (int start = 0; start < size; start += TERMS) {
            Load<T, N, WARP, TERMS> keys;
            keys.fetch(k, team, first, start, size);
            block_sync();
            keys.put(sheets.keys);
            for (int term = lane_index(); works && term < TERMS; term += WARP)
                sheets.queries[warp_index()][term] = start + term < size ? load_one(query + start + term) : -0.0f;
            block_sync();
            for (int term = 0; works && term < TERMS && start + term < size; term += 4) {
                Quad left = reinterpret_cast<const Quad &>(sheets.queries[warp_index()][term]);
                Quad right = reinterpret_cast<const Quad &>(sheets.keys[lane_index()][term]);
                FOR_EACH (i, 4)
                    dot = fmaf(left.at[i], right.at[i], dot);
            }
        }
        if (works && args.bias.table.data)
            dot +=
                bias_at<T>(args, team.first_head + warp_index(), key_distance(team.segment, 0, first + lane_index()));
        if (works && first + lane_index() < team.end_key)
            store_one(element<float>(round.scores, team.first_place + warp_index(), first + lane_index()),
                      dot * args.scale);
    }
}

struct alignas(16) MixSheets {
    float weights[WARPS][TERMS];
    float values[TERMS][WARP];
};

/* Over the team's keys. Sheets start at multiples of 32, so that a key's lane is the reference's. */
template <typename T, int N>
DEVICE Mixture keys_mix(const AttentionArgs &args, const Round &round, const Team &team, int first_column)
{
    auto &sheets = shared_memory<MixSheets>();
    bool works = warp_index() < team.heads;
    const float *scores = element<float>(round.scores, team.first_place + warp_index());
    Vectors<T> v = key_vectors<T>(args, args.v, team.segment, team.shared_head, true);
    int first = team.first_key / WARP * WARP;
    Load<T, N, TERMS, WARP> values;
    values.fetch(v, team, first, first_column, (int)args.head_dim);

    Mixture mixture = {0.0f, -INFINITY, 0.0f};
    for (int key = team.first_key + lane_index(); works && key < team.end_key; key += WARP)
        mixture.maximum = larger_of(mixture.maximum, load_one(scores + key));
    mixture.maximum = lanes_max(mixture.maximum) + 0.0f;
    for (; first < team.end_key; first += TERMS) {
        block_sync();
        values.put(sheets.values);
        FOR_EACH (turn, TERMS / WARP) {
            int key = first + turn * WARP + lane_index();
            bool seen = works && key >= team.first_key && key < team.end_key;
            float weight = seen ? exponential<T>(load_one(scores + key) - mixture.maximum) : -0.0f;
            sheets.weights[warp_index()][key - first] = weight;
            mixture.sum += weight;
        }
        block_sync();
        values.fetch(v, team, first + TERMS, first_column, (int)args.head_dim);
        for (int term = 0; works && term < TERMS && first + term < team.end_key; term += 4) {
            Quad weights = reinterpret_cast<const Quad &>(sheets.weights[warp_index()][term]);
            FOR_EACH (i, 4)
                mixture.mixed = fmaf(weights.at[i], sheets.values[term + i][lane_index()], mixture.mixed);
        }
    }
    mixture.sum = lanes_sum(mixture.sum);
    return mixture;
}

/* Blocks are numbered by their team and then by their 32 elements of each head. A lane has one element's chain. The
 * grid's layers share out the splits. */
template <typename T, int N> KERNEL(THREADS, 2) values_mix(BY_VALUE AttentionArgs args, BY_VALUE Round round)
{
    int across = (int)ceil_div(args.head_dim, WARP);
    Team team = team_find(args, round, (int)blockIdx.x / across);
    int column = (int)blockIdx.x % across * WARP + lane_index();
    int count = team.segment.rows == 1 ? round.splits.count(args, team.segment) : 0;
    for (int split = (int)blockIdx.y; split < count; split += (int)gridDim.y) {
        Range keys = round.splits.keys_of(args, team.segment, split);
        team.first_key = (int)keys.first;
        team.end_key = (int)range_end(keys);
        Mixture mixture = keys_mix<T, N>(args, round, team, column - lane_index());
        if (warp_index() >= team.heads || column >= args.head_dim)
            continue;
        if (round.splits.partials.data)
            round.splits.partial_store(args, team.first_place + warp_index(), split, column, mixture);
        else
            mixture_store<T>(args, team.segment, team.first_head + warp_index(), column, mixture);
    }
}

template <typename T, int N>
static void round_launch(Backend *backend, const AttentionArgs &args, const Round &round, int64_t segments)
{
    int64_t teams = segments * args.k.columns / args.head_dim * teams_in_a_group(args);
    int64_t places = teams * ceil_div(args.head_dim, WARP);
    auto layers = [&](int64_t keys) { return min_i64(MAX_LAYERS, ceil_div(args.metadata.max_keys, keys)); };
    LAUNCH(backend, (keys_score<T, N>), Launch{teams, layers(WARP), THREADS, sizeof(ScoreSheets)}, args, round);
    LAUNCH(backend, (values_mix<T, N>), Launch{places, layers(round.splits.keys), THREADS, sizeof(MixSheets)}, args,
           round);
    splits_combine(backend, args, round.splits, segments);
}

/* In as many rounds as the scratch memory makes necessary. */
bool decode_attend(Backend *backend, const AttentionArgs &args)
{
    int64_t keys = args.metadata.max_keys;
    int64_t heads = args.q.columns / args.head_dim;
    bool splits = args.q.dtype == DTYPE_BF16 && keys > SPLIT_KEYS;
    Tensor scratch = tensor_shape(DTYPE_F32, 0, keys + (splits ? ceil_div(keys, SPLIT_KEYS) * (args.head_dim + 2) : 0));
    scratch.data = backend->scratch;
    if (!args.metadata.block_table.data || args.dropout.threshold)
        return false;
    int64_t at_once = gpu_of(backend)->scratch_bytes / (heads * scratch.columns * (int64_t)sizeof(float));
    Round round = {{0, splits ? SPLIT_KEYS : (int)keys,
                    splits ? tensor_slice_columns(scratch, {keys, scratch.columns - keys}) : Tensor{}},
                   scratch};
    bool aligned = args.head_dim % 8 == 0 && are_aligned(args.k, args.v);
    for (int &first = round.splits.first_segment; at_once && first < args.metadata.segments.rows; first += (int)at_once)
        form_choose<POINTWISE>(args.q.dtype, aligned, [&]<typename T, int N>(Form<T, N>) {
            round_launch<T, N>(backend, args, round, min_i64(at_once, args.metadata.segments.rows - first));
        });
    return at_once > 0;
}
