#include "kernels/cpu/product.h"

#include "kernels/common/moe.h"

static const ProductMethod *method_for(Tensor b)
{
    return b.in_panels ? &VECTOR_NAME(stored_product) : &VECTOR_NAME(packing_product);
}

static void task_run(const Backend *backend, const MatmulArgs *args, const RunList *runs, const Grid *grid,
                     int64_t task)
{
    Range rows = grid_rows(grid, task);
    Range columns = grid_columns(grid, task);
    MatmulArgs piece = {.out = tensor_slice_columns(tensor_slice_rows(args->out, rows), columns),
                        .a = tensor_slice_rows(args->a, rows),
                        .b = args->b_transposed ? tensor_slice_rows(args->b, columns)
                                                : tensor_slice_columns(args->b, columns),
                        .b_transposed = args->b_transposed};
    method_for(args->b)->run(&piece, runs, thread_scratch(backend));
}

void VECTOR_NAME(matmul)(Backend *backend, const MatmulArgs *args)
{
    RunList runs;
    runs_list(&runs, &args->inner);
    Grid grid = method_for(args->b)->plan(args->out, &runs, backend->threads);
    FOR_TASKS (task, backend, grid.tasks)
        task_run(backend, args, &runs, &grid, task);
}

/* An expert that has rows. Its tasks follow those of the one before. */
typedef struct {
    int64_t expert, first_task;
    Grid grid;
} Share;

static const Share *share_find(const Share *shares, int64_t count, int64_t task)
{
    for (; count > 1; count -= count / 2)
        if (shares[count / 2].first_task <= task)
            shares += count / 2;
    return shares;
}

void VECTOR_NAME(expert_matmul)(Backend *backend, const GroupedMatmulArgs *args)
{
    const ExpertGroups *groups = &args->groups;
    PartitionedAxis depth = partitioned_axis_whole(args->a.columns);
    RunList runs;
    runs_list(&runs, &depth);
    Share shares[MAX_EXPERTS];
    int64_t all_rows = groups_span(groups, 0, groups->experts * groups->blocks).count;
    int64_t count = 0;
    int64_t task_count = 0;
    for (int64_t expert = 0; expert < groups->experts; expert++) {
        Range rows = group_rows(groups, expert);
        if (!rows.count)
            continue;
        /* Twice its share of the threads, so that the last tasks to finish are small. */
        int threads = (int)min_i64(backend->threads, ceil_div(2 * rows.count * backend->threads, all_rows));
        Grid grid = method_for(args->expert_weights)->plan(tensor_slice_rows(args->out, rows), &runs, threads);
        shares[count++] = (Share){expert, task_count, grid};
        task_count += grid.tasks;
    }
    if (!task_count)
        return;
    FOR_TASKS (task, backend, task_count) {
        const Share *share = share_find(shares, count, task);
        MatmulArgs product = expert_product(args, share->expert);
        task_run(backend, &product, &runs, &share->grid, task - share->first_task);
    }
}
