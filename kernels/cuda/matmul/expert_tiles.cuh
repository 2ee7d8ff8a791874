/* The row tiles of a grouped matmul. Only the device knows how many rows each expert has. So a launch has blocks for
 * the most tiles that there can be, each of up to ROWS rows of one expert, and each block finds its own by a binary
 * search of the offsets. */
#pragma once

#include "kernels/cuda/common/kernel.cuh"

struct ExpertTile {
    int expert;
    int first, end; /* its routed rows; a spare block has none */
};

/* Expert e's tiles start at number e + (its first row) / ROWS, which leaves it enough. Where rows are fewer than
 * those numbers, as in decoding, a tile has the number of its first row instead. */
template <int ROWS> HOST_DEVICE int64_t expert_tile_count(const GroupedMatmulArgs &args)
{
    return min_i64(args.out.rows, args.groups.experts + args.out.rows / ROWS);
}

template <int ROWS> DEVICE ExpertTile expert_tile_find(const GroupedMatmulArgs &args, int number)
{
    bool by_row = expert_tile_count<ROWS>(args) == args.out.rows;
    auto first_row = [&](int expert) { return (int)index_at(args.groups.offsets, expert * args.groups.blocks); };
    auto first_number = [&](int expert) { return by_row ? first_row(expert) : expert + first_row(expert) / ROWS; };
    int expert = 0;
    for (int count = (int)args.groups.experts; count > 1; count -= count / 2)
        if (first_number(expert + count / 2) <= number)
            expert += count / 2;
    int skipped = (number - first_number(expert)) * (by_row ? 1 : ROWS);
    int first = first_row(expert) + skipped;
    return {expert, first, skipped % ROWS ? first : (int)min_i64(first + ROWS, first_row(expert + 1))};
}
