/* The tasks of the CPU's matmuls. A matmul is a grid of tasks, so that the threads can share one matmul, or those of
 * many experts. */
#pragma once

#include "kernels/cpu/matmul/leaf_runs.h"
#include "kernels/cpu/matmul/tile.h"

typedef struct {
    Grid (*plan)(Tensor out, const LeafRuns *runs, int threads);
    /* Computes one task, whose rectangle of the output is `piece->out`. Panels cannot be sliced by columns, so a b that
     * is not transposed is whole, and the task has these `columns` of it. */
    void (*run)(const MatmulArgs *piece, Range columns, const LeafRuns *runs, float *scratch);
} MatmulMethod;

/* The first packs its right operand. The second is for a b^T whose weights already lie in panels, and the third for
 * one in rows, where a has so few that it is packed in b's place. */
extern const MatmulMethod VECTOR_NAME(packed_matmul), VECTOR_NAME(prepacked_matmul), VECTOR_NAME(streamed_matmul);

/* Packing a, and transposing the result, must be less work than packing b, and a must stay in the level 2 cache. */
static inline bool matmul_is_streamed(Tensor out, int64_t inner)
{
    enum { MAX_ROWS = 128, MAX_PACKED_FLOATS = 128 * KIB };
    return out.rows <= min_i64(MAX_ROWS, min_i64(out.columns, inner)) &&
           round_up(out.rows, TILE_COLUMNS) * inner <= MAX_PACKED_FLOATS;
}

/* Adds the subtrees that a leaf completes to its chains, saves them on the stack, and starts the next leaf's. */
static ALWAYS_INLINE void tile_end_leaf(Tile *tile, const LeafRun *run, float *stack)
{
    float *saved = stack + (int64_t)run->level * TILE_FLOATS;
    for (int merge = 0; merge < run->merges; merge++) {
        saved -= TILE_FLOATS;
        tile_add(tile, saved, TILE_COLUMNS);
    }
    tile_store(tile, saved, TILE_COLUMNS);
    tile_clear(tile);
}

/* Each computes the rectangle of a weight's gradient that has these rows and columns. An expert's rows are counted
 * within its own matrix. */
void VECTOR_NAME(weight_gradient_task)(const WeightGradientArgs *args, Range rows, Range columns, float *scratch);
void VECTOR_NAME(expert_gradient_task)(const GroupedWeightGradientArgs *args, int64_t expert, Range rows, Range columns,
                                       float *scratch);

/* A task of a weight's gradient is at most so large. */
enum { GRADIENT_TASK_ROWS = 768, GRADIENT_TASK_COLUMNS = 256 };
