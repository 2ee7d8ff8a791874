/* The forward pass of flash attention, for training and for prompts. */
#include "kernels/cuda/flash.cuh"

template <int SIZE, int ROWS, int STEP> struct ForwardSheets {
    Sheet<FLASH_WARPS * ROWS, SIZE> q;
    Sheet<STEP, SIZE> k, v;
};

/* The values arrive while the keys are used, and the next keys while the values are. */
template <int SIZE, int ROWS, int STEP, Variant VARIANT>
KERNEL(FLASH_THREADS, FLASH_BLOCKS_ON_A_PROCESSOR)
flash_attend(BY_VALUE AttentionArgs args, int least_rows)
{
    Strip strip = strip_find<FLASH_WARPS * ROWS, QUERIES, LONGEST_FIRST>(args);
    if (strip.count <= 0 || strip.segment.rows < least_rows)
        return;
    auto &sheets = shared_memory<ForwardSheets<SIZE, ROWS, STEP>>();
    int size = (int)args.head_dim;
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

template <int SIZE, int ROWS, int STEP, Variant VARIANT>
static void attend_launch(Backend *backend, const AttentionArgs &args, int least_rows)
{
    Launch launch = over_strips<FLASH_WARPS * ROWS, QUERIES, LONGEST_FIRST>(args, FLASH_THREADS,
                                                                            sizeof(ForwardSheets<SIZE, ROWS, STEP>));
    LAUNCH(backend, (flash_attend<SIZE, ROWS, STEP, VARIANT>), launch, args, least_rows);
}

/* The shapes are the largest that fit in the registers. With a cache there are seldom many rows. */
void flash_forward(Backend *backend, const AttentionArgs &args, int least_rows)
{
    bool small = args.head_dim <= 64;
    ASSERT(args.scale > 0.0f && !(args.metadata.block_table.data && args.dropout.threshold));
    if (args.bias.table.data && args.metadata.block_table.data)
        (small ? attend_launch<64, 16, 64, BIASED | PAGED> : attend_launch<128, 16, 32, BIASED | PAGED>)(backend, args,
                                                                                                         least_rows);
    else if (args.bias.table.data)
        (small ? attend_launch<64, 16, 64, BIASED | DROPPING>
               : attend_launch<128, 16, 32, BIASED | DROPPING>)(backend, with_dropout(args), least_rows);
    else if (args.metadata.block_table.data)
        (small ? attend_launch<64, 16, 64, PAGED> : attend_launch<128, 16, 64, PAGED>)(backend, args, least_rows);
    else if (args.dropout.threshold)
        (small ? attend_launch<64, 16, 64, DROPPING> : attend_launch<128, 16, 64, DROPPING>)(backend, args, least_rows);
    else
        (small ? attend_launch<64, 32, 64, PLAIN> : attend_launch<128, 32, 32, PLAIN>)(backend, args, least_rows);
}
