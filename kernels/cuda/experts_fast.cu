/* The experts' products in bf16, on the tensor cores. cuBLAS would need each expert's count of rows on the host, which
 * would then have to wait for the device in every layer. */
#include "kernels/cuda/fragments.cuh"
#include "kernels/cuda/groups.cuh"

/* A block's results, the terms that pass through shared memory at a time, and how many of its warps lie side by side.
 */
template <int ROWS_, int COLUMNS_, int TERMS_, int ACROSS_> struct Tiling {
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, TERMS = TERMS_, ACROSS = ACROSS_;
    static constexpr int WARP_ROWS = ROWS * ACROSS / FLASH_WARPS, WARP_COLUMNS = COLUMNS / ACROSS;
    using Sums = Fragments<WARP_ROWS, WARP_COLUMNS>;

    static DEVICE int warp_row()
    {
        return warp_index() / ACROSS * WARP_ROWS;
    }

    static DEVICE int warp_column()
    {
        return warp_index() % ACROSS * WARP_COLUMNS;
    }
};

using Wide = Tiling<128, 128, 64, 2>;
using Thin = Tiling<16, 64, 256, 4>; /* for decoding, which needs many blocks with many weights on their way */

/* What a block reads of a factor: from `corner`, so many vectors of so many terms. Beyond those it is zero. */
struct Window {
    const Bf16 *corner;
    int stride, vectors, terms;
};

/* TERMS terms of so many vectors. ALONG_TERMS says that a vector's terms are neighbours in memory. */
template <int VECTORS, int TERMS, bool ALONG_TERMS> struct Slab {
    static constexpr int ROWS = ALONG_TERMS ? VECTORS : TERMS, CHUNKS = (ALONG_TERMS ? TERMS : VECTORS) / 8;
    Sheet<ROWS, CHUNKS * 8> sheet;

    /* If ALIGNED, every chunk of 8 elements lies on 16 bytes, and is whole or absent. */
    template <bool ALIGNED> DEVICE void fill(const Window &window, int first_term)
    {
        constexpr int ROWS_AT_ONCE = FLASH_THREADS / CHUNKS;
        int index = thread_number_afresh() % CHUNKS;
        int row = thread_number_afresh() / CHUNKS;
        int rows = ALONG_TERMS ? window.vectors : window.terms - first_term;
        int count = (ALONG_TERMS ? window.terms - first_term : window.vectors) - index * 8;
        const Bf16 *from =
            window.corner + index * 8 +
            (ALONG_TERMS ? (int64_t)row * window.stride + first_term : (int64_t)(row + first_term) * window.stride);
        UNROLLED_BY_4
        for (; row < ROWS; row += ROWS_AT_ONCE, from += (int64_t)ROWS_AT_ONCE * window.stride) {
            bool present = row < rows && count > 0;
            if constexpr (ALIGNED) {
                copy_start(sheet.chunk(row, index), present ? from : window.corner, present);
            } else {
                ROLLED
                for (int i = 0; i < 8; i++)
                    static_cast<uint16_t *>(sheet.chunk(row, index))[i] =
                        present && i < count ? global_load(&from[i].bits) : uint16_t{0};
            }
        }
    }

    /* 16 vectors from `first` by the 16 terms of step `k`, as a left factor: top, bottom, and then the later terms. */
    DEVICE void square_load(uint32_t (&square)[4], int first, int k)
    {
        int lane = lane_index();
        if constexpr (ALONG_TERMS)
            matrices_load<false>(square, sheet.chunk(first + lane % 16, 2 * k + lane / 16));
        else
            matrices_load<true>(square, sheet.chunk(k * 16 + lane / 16 * 8 + lane % 8, first / 8 + lane / 8 % 2));
    }
};

template <typename Shape, bool A_ALONG_TERMS, bool B_ALONG_TERMS> struct Stages {
    Slab<Shape::ROWS, Shape::TERMS, A_ALONG_TERMS> a[2];
    Slab<Shape::COLUMNS, Shape::TERMS, B_ALONG_TERMS> b[2];

    DEVICE void multiply(typename Shape::Sums &sums, int turn)
    {
        FOR_EACH (k, Shape::TERMS / 16) {
            uint32_t left[Shape::WARP_ROWS / 16][4];
            FOR_EACH (m, Shape::WARP_ROWS / 16)
                a[turn].square_load(left[m], Shape::warp_row() + m * 16, k);
            FOR_EACH (n, Shape::WARP_COLUMNS / 16) {
                uint32_t right[4];
                b[turn].square_load(right, Shape::warp_column() + n * 16, k);
                FOR_EACH (m, Shape::WARP_ROWS / 16) {
                    tensor_multiply(sums.parts[m][2 * n], left[m], right[0], right[2]);
                    tensor_multiply(sums.parts[m][2 * n + 1], left[m], right[1], right[3]);
                }
            }
        }
    }

    /* Calls deliver(row, column, sums, count) for each pair of neighbouring results, of which `count` may be present.
     */
    template <bool ALIGNED, typename Deliver> DEVICE void run(const Window &left, const Window &right, Deliver deliver)
    {
        typename Shape::Sums sums = {};
        bool has_work = Shape::warp_row() < left.vectors && Shape::warp_column() < right.vectors;
        ROLLED
        for (int next = 0, turn = 0; next < left.terms + Shape::TERMS; next += Shape::TERMS, turn ^= 1) {
            copies_finish();
            block_sync();
            if (next < left.terms) {
                a[turn].template fill<ALIGNED>(left, next);
                b[turn].template fill<ALIGNED>(right, next);
            }
            if (next && has_work)
                multiply(sums, turn ^ 1);
        }
        FOR_EACH (i, Shape::WARP_ROWS / 8) {
            int row = Shape::warp_row() + fragment_row(i);
            FOR_EACH (pair, Shape::WARP_COLUMNS / 8) {
                int column = Shape::warp_column() + fragment_column(2 * pair);
                if (row < left.vectors && column < right.vectors)
                    deliver(row, column, Floats<2>{{sums.at(i, 2 * pair), sums.at(i, 2 * pair + 1)}},
                            right.vectors - column);
            }
        }
    }
};

template <bool ALIGNED, typename T> DEVICE void pair_store(T *to, Floats<2> pair, int count)
{
    if constexpr (ALIGNED) {
        store(to, pair);
    } else {
        store_one(to, pair.at[0]);
        if (count > 1)
            store_one(to + 1, pair.at[1]);
    }
}

template <typename... Tensors> static bool are_in_chunks(Tensors... tensors)
{
    return ((is_aligned(tensors) && tensors.columns % 8 == 0) && ...);
}

template <typename Shape, bool B_TRANSPOSED, bool ALIGNED>
KERNEL(FLASH_THREADS, 2)
narrow_shifts_multiply(BY_VALUE ExpertMatmulArgs args)
{
    Shift shift = shift_find<Shape::ROWS>(args, (int)blockIdx.x);
    if (shift.first >= shift.end)
        return;
    int terms = (int)args.a.columns;
    int first_column = (int)blockIdx.y * Shape::COLUMNS;
    int64_t first_weight = stack_rows(&args, shift.expert).first;
    Window a = {element<Bf16>(args.a, shift.first), (int)args.a.stride, shift.end - shift.first, terms};
    Window b = {B_TRANSPOSED ? element<Bf16>(args.stack, first_weight + first_column)
                             : element<Bf16>(args.stack, first_weight, first_column),
                (int)args.stack.stride, (int)args.out.columns - first_column, terms};
    shared_memory<Stages<Shape, true, B_TRANSPOSED>>().template run<ALIGNED>(
        a, b, [&](int row, int column, Floats<2> pair, int count) {
            pair_store<ALIGNED>(element<Bf16>(args.out, shift.first + row, first_column + column), pair, count);
        });
}

template <typename Shape, bool B_TRANSPOSED> static void shifts_launch(Backend *backend, const ExpertMatmulArgs &args)
{
    auto kernel = are_in_chunks(args.out, args.a, args.stack) ? narrow_shifts_multiply<Shape, B_TRANSPOSED, true>
                                                              : narrow_shifts_multiply<Shape, B_TRANSPOSED, false>;
    Launch launch = {shift_count<Shape::ROWS>(args), divide_up(args.out.columns, Shape::COLUMNS), FLASH_THREADS,
                     sizeof(Stages<Shape, true, B_TRANSPOSED>)};
    kernel_launch(backend, "launching narrow_shifts_multiply", kernel, launch, args);
}

void experts_multiply_fast(Backend *backend, const ExpertMatmulArgs &args)
{
    if (!args.b_transposed)
        shifts_launch<Wide, false>(backend, args);
    else if (args.out.rows <= Thin::ROWS * args.groups.experts)
        shifts_launch<Thin, true>(backend, args);
    else
        shifts_launch<Wide, true>(backend, args);
}

/* The grid's layers are the experts. One thread adds to each sum, so there is nothing to order. */
template <bool ALIGNED> KERNEL(FLASH_THREADS, 2) narrow_groups_sum_tokens(BY_VALUE ExpertGradientArgs args)
{
    Range rows = group_rows(&args.groups, blockIdx.y);
    if (!rows.count)
        return;
    int across = (int)divide_up(args.x.columns, Wide::COLUMNS);
    int first_row = (int)blockIdx.x / across * Wide::ROWS;
    int first_column = (int)blockIdx.x % across * Wide::COLUMNS;
    Window a = {element<Bf16>(args.d_out, rows.first, first_row), (int)args.d_out.stride,
                (int)args.d_out.columns - first_row, (int)rows.count};
    Window b = {element<Bf16>(args.x, rows.first, first_column), (int)args.x.stride, (int)args.x.columns - first_column,
                (int)rows.count};
    shared_memory<Stages<Wide, false, false>>().run<ALIGNED>(a, b, [&](int row, int column, Floats<2> pair, int count) {
        float *sums =
            element<float>(args.sink.sums, blockIdx.y * args.d_out.columns + first_row + row, first_column + column);
        Floats<2> prior = ALIGNED ? load<2>(sums) : Floats<2>{{load_one(sums), count > 1 ? load_one(sums + 1) : 0.0f}};
        pair_store<ALIGNED>(sums, {{prior.at[0] + pair.at[0], prior.at[1] + pair.at[1]}}, count);
    });
}

void experts_sum_tokens_fast(Backend *backend, const ExpertGradientArgs &args)
{
    auto kernel = are_in_chunks(args.sink.sums, args.d_out, args.x) ? narrow_groups_sum_tokens<true>
                                                                    : narrow_groups_sum_tokens<false>;
    Launch launch = {divide_up(args.d_out.columns, Wide::ROWS) * divide_up(args.x.columns, Wide::COLUMNS),
                     args.groups.experts, FLASH_THREADS, sizeof(Stages<Wide, false, false>)};
    kernel_launch(backend, "launching narrow_groups_sum_tokens", kernel, launch, args);
}
