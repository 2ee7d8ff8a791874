/* Matmuls, dense and grouped. This file divides them into tasks for the threads, and matmul/ computes each task. */
#include "kernels/common/moe.h"
#include "kernels/cpu/matmul/methods.h"

static const MatmulMethod *method_for(const MatmulArgs *args)
{
    if (!args->b_transposed || args->accumulates)
        return &VECTOR_NAME(packed_matmul);
    if (args->b.in_panels)
        return &VECTOR_NAME(prepacked_matmul);
    return matmul_is_streamed(args->out, args->a.columns) ? &VECTOR_NAME(streamed_matmul) : &VECTOR_NAME(packed_matmul);
}

/* Returns the part of the matmul that it has computed. */
static MatmulArgs task_run(const Backend *backend, const MatmulArgs *args, const LeafRuns *runs, const Grid *grid,
                           int64_t task)
{
    Range rows = grid_rows(grid, task);
    Range columns = grid_columns(grid, task);
    MatmulArgs piece = {.out = tensor_slice_columns(tensor_slice_rows(args->out, rows), columns),
                        .a = tensor_slice_rows(args->a, rows),
                        .b = args->b_transposed ? tensor_slice_rows(args->b, columns) : args->b,
                        .b_transposed = args->b_transposed,
                        .accumulates = args->accumulates};
    method_for(args)->run(&piece, columns, runs, thread_scratch(backend));
    return piece;
}

void VECTOR_NAME(matmul)(Backend *backend, const MatmulArgs *args)
{
    LeafRuns runs;
    leaf_runs_create(&runs, &args->inner);
    Grid grid = method_for(args)->plan(args->out, &runs, backend->threads);
    FOR_TASKS (task, backend, grid.tasks)
        task_run(backend, args, &runs, &grid, task);
}

/* These are the tasks of an expert that has rows. They follow those of the expert before it. */
typedef struct {
    int64_t expert, first_task;
    Grid grid;
} ExpertTasks;

/* Returns the expert that a task belongs to, by binary search. */
static const ExpertTasks *expert_tasks_find(const ExpertTasks *active, int64_t count, int64_t task)
{
    for (; count > 1; count -= count / 2)
        if (active[count / 2].first_task <= task)
            active += count / 2;
    return active;
}

void VECTOR_NAME(grouped_matmul)(Backend *backend, const GroupedMatmulArgs *args)
{
    const ExpertGroups *groups = &args->groups;
    PartitionedAxis inner = partitioned_axis_whole(args->a.columns);
    LeafRuns runs;
    leaf_runs_create(&runs, &inner);
    ExpertTasks active[MAX_EXPERTS];
    int64_t all_rows = expert_block_rows(groups, 0, groups->experts * groups->blocks).count;
    int64_t count = 0;
    int64_t task_count = 0;
    for (int64_t expert = 0; expert < groups->experts; expert++) {
        Range rows = expert_rows(groups, expert);
        if (!rows.count)
            continue;
        /* Each expert is planned for twice its share of the threads, so that the last tasks to finish are small. */
        int threads = (int)min_i64(backend->threads, ceil_div(2 * rows.count * backend->threads, all_rows));
        MatmulArgs matmul = expert_matmul_args(args, expert);
        Grid grid = method_for(&matmul)->plan(matmul.out, &runs, threads);
        active[count++] = (ExpertTasks){expert, task_count, grid};
        task_count += grid.tasks;
    }
    if (!task_count)
        return;
    FOR_TASKS (task, backend, task_count) {
        const ExpertTasks *owner = expert_tasks_find(active, count, task);
        MatmulArgs matmul = expert_matmul_args(args, owner->expert);
        MatmulArgs piece = task_run(backend, &matmul, &runs, &owner->grid, task - owner->first_task);
        int8_scales_apply(&piece);
    }
}

void VECTOR_NAME(weight_gradient)(Backend *backend, const WeightGradientArgs *args)
{
    Grid grid = grid_plan(args->accumulator.sums, GRADIENT_TASK_ROWS, GRADIENT_TASK_COLUMNS, backend->threads);
    FOR_TASKS (task, backend, grid.tasks) {
        Range rows = grid_rows(&grid, task);
        Range columns = grid_columns(&grid, task);
        VECTOR_NAME(weight_gradient_task)(args, rows, columns, thread_scratch(backend));
    }
}

void VECTOR_NAME(grouped_weight_gradient)(Backend *backend, const GroupedWeightGradientArgs *args)
{
    Tensor matrix = tensor_shape(DTYPE_I64, args->d_out.columns, args->x.columns);
    Grid grid = grid_plan(matrix, GRADIENT_TASK_ROWS, GRADIENT_TASK_COLUMNS, backend->threads);
    FOR_TASKS (task, backend, args->groups.experts * grid.tasks) {
        int64_t expert = task / grid.tasks;
        Range rows = grid_rows(&grid, task % grid.tasks);
        Range columns = grid_columns(&grid, task % grid.tasks);
        VECTOR_NAME(expert_gradient_task)(args, expert, rows, columns, thread_scratch(backend));
    }
}
