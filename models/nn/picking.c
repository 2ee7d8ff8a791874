#include "models/nn/picking.h"

#include <stdlib.h>

static const int32_t *indices_download(Pool *pool, Pass *pass, Tensor indices)
{
    int32_t *host = POOL_NEW(pool, int32_t, indices.rows);
    backend_download(pass->backend, host, indices);
    backend_synchronize(pass->backend, STREAM_COMPUTE);
    return host;
}

/* A token, and the first row of the panel that holds its own. */
typedef struct {
    int64_t panel, token;
} Lookup;

static int lookups_compare(const void *left, const void *right)
{
    int64_t order = ((const Lookup *)left)->panel - ((const Lookup *)right)->panel;
    return (order > 0) - (order < 0);
}

void picking_look_up(Pass *pass, EmbeddingForwardArgs args, Parameter table)
{
    Pool pool = {0};
    Weights *weights = pass->weights;
    int64_t rows = placement_local_shape(pass->placement, table, DTYPE_F32).rows;
    const int32_t *ids = indices_download(&pool, pass, args.ids);
    Lookup *lookups = POOL_NEW(&pool, Lookup, args.ids.rows);
    int64_t count = 0;
    for (int64_t token = 0; token < args.ids.rows; token++)
        if (range_contains((Range){args.first_id, rows}, ids[token]))
            lookups[count++] = (Lookup){(ids[token] - args.first_id) / PANEL_ROWS * PANEL_ROWS, token};
    qsort(lookups, (size_t)count, sizeof *lookups, lookups_compare);
    for (int64_t i = 0; i < count; i++)
        if (!i || lookups[i].panel != lookups[i - 1].panel)
            weights->announce(weights, table, ACCESS_ROWS, range_chunk(rows, lookups[i].panel, PANEL_ROWS));

    /* A table without rows gives every token what those of other ranks are left with. */
    Tensor panel = args.table = weights->acquire(weights, pass->unit, table, ACCESS_ROWS, (Range){0});
    kernel_embedding_forward(pass->backend, &args);
    for (int64_t i = 0; i < count; i++) {
        Range token = {lookups[i].token, 1};
        if (!i || lookups[i].panel != lookups[i - 1].panel)
            panel = weights->acquire(weights, pass->unit, table, ACCESS_ROWS,
                                     range_chunk(rows, lookups[i].panel, PANEL_ROWS));
        kernel_embedding_forward(pass->backend, &(EmbeddingForwardArgs){.out = tensor_slice_rows(args.out, token),
                                                                        .table = panel,
                                                                        .ids = tensor_slice_rows(args.ids, token),
                                                                        .first_id = args.first_id + lookups[i].panel});
    }
    pool_free(&pool);
}

Range *picking_groups(Pool *pool, Pass *pass, const ExpertGroups *groups)
{
    const int32_t *bounds = indices_download(pool, pass, groups->offsets);
    Range *rows = POOL_NEW(pool, Range, groups->experts);
    for (int64_t expert = 0; expert < groups->experts; expert++) {
        int32_t first = bounds[expert * groups->blocks];
        rows[expert] = (Range){first, bounds[(expert + 1) * groups->blocks] - first};
    }
    return rows;
}

void picking_announce(Pass *pass, Parameter stack, const Range *groups)
{
    Weights *weights = pass->weights;
    const ParameterSpec *spec = placement_spec(pass->placement, stack);
    int64_t height = parameter_expert_rows(spec);
    for (int64_t expert = 0; expert < parameter_local_experts(spec, pass->placement->leaves).count; expert++)
        for (Range left = {expert * height, groups[expert].count ? height : 0}; left.count;) {
            Range tile = {left.first, weights->reach(weights, stack, left)};
            weights->announce(weights, stack, ACCESS_EXPERTS, tile);
            left = (Range){range_end(tile), left.count - tile.count};
        }
}

void picking_project(Pass *pass, Tensor y, Tensor x, Parameter stack, const Range *groups)
{
    MatmulArgs product = {.b_transposed = true, .inner = partitioned_axis_whole(x.columns)};
    for (int64_t expert = 0;
         expert < parameter_local_experts(placement_spec(pass->placement, stack), pass->placement->leaves).count;
         expert++) {
        product.out = tensor_slice_rows(y, groups[expert]);
        product.a = tensor_slice_rows(x, groups[expert]);
        if (groups[expert].count)
            pass_multiply_streamed(pass, product, stack, ACCESS_EXPERTS, (Range){expert * y.columns, y.columns});
    }
}
