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

/* The first packs its right operand. The second is for a b^T whose weights already lie in panels. */
extern const MatmulMethod VECTOR_NAME(packed_matmul), VECTOR_NAME(prepacked_matmul);

/* Each computes the rectangle of a weight's gradient that has these rows and columns. An expert's rows are counted
 * within its own matrix. */
void VECTOR_NAME(weight_gradient_task)(const WeightGradientArgs *args, Range rows, Range columns, float *scratch);
void VECTOR_NAME(expert_gradient_task)(const GroupedWeightGradientArgs *args, int64_t expert, Range rows, Range columns,
                                       float *scratch);

/* A task of a weight's gradient is at most so large. */
enum { GRADIENT_TASK_ROWS = 768, GRADIENT_TASK_COLUMNS = 256 };
