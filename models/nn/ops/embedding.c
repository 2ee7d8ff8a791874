/* Embedding lookups. Under tensor parallelism each rank holds a part of the vocabulary and gives -0 for other ids. That
 * changes no bit of a sum, so the all-reduce merely copies the owner's row. */
#include <stdlib.h>

#include "models/nn/ops.h"
#include "models/nn/tape.h"

/* The id of the first row that this rank holds. */
static int64_t first_local_id(const Pass *pass, Parameter table)
{
    PartitionedAxis rows = parameter_row_axis(pass_spec(pass, table), pass->placement->leaves);
    return leaves_range(rows.leaves, rows.extents[0]).first;
}

typedef struct {
    int64_t token;
    Range panel; /* the local rows of the panel that holds the token's row */
} Lookup;

typedef struct {
    Lookup *items;
    int64_t count;
} Lookups;

static int lookup_compare(const void *left, const void *right)
{
    int64_t order = ((const Lookup *)left)->panel.first - ((const Lookup *)right)->panel.first;
    return (order > 0) - (order < 0);
}

/* Lists the tokens whose rows this rank holds, sorted by panel. It waits for the device, to learn the ids. */
static Lookups lookups_list(Pool *pool, Backend *backend, Tensor ids, Range local_ids)
{
    int32_t *host_ids = POOL_NEW(pool, int32_t, ids.rows);
    backend_download(backend, host_ids, ids);
    backend_synchronize(backend, STREAM_COMPUTE);
    Lookups lookups = {.items = POOL_NEW(pool, Lookup, ids.rows)};
    for (int64_t token = 0; token < ids.rows; token++) {
        if (!range_contains(local_ids, host_ids[token]))
            continue;
        int64_t first_row = (host_ids[token] - local_ids.first) / PANEL_ROWS * PANEL_ROWS;
        lookups.items[lookups.count++] = (Lookup){token, range_chunk(local_ids.count, first_row, PANEL_ROWS)};
    }
    qsort(lookups.items, (size_t)lookups.count, sizeof *lookups.items, lookup_compare);
    return lookups;
}

static bool lookup_starts_panel(Lookups lookups, int64_t index)
{
    return index == 0 || lookups.items[index].panel.first != lookups.items[index - 1].panel.first;
}

/* For a streamed table, reads only the panels that hold the tokens' rows, each once. */
static void lookup_streamed(Pass *pass, TileSource *source, Parameter table, EmbeddingForwardArgs args)
{
    Pool pool = {0};
    Range local_ids = {args.first_id, placement_local_shape(pass->placement, table, DTYPE_F32).rows};
    Lookups lookups = lookups_list(&pool, pass->backend, args.ids, local_ids);
    for (int64_t i = 0; i < lookups.count; i++)
        if (lookup_starts_panel(lookups, i))
            source->prefetch(source, table, ACCESS_ROWS, lookups.items[i].panel);

    /* A lookup in an empty table gives every token the -0 that other ranks' ids keep. */
    args.table = source->acquire(source, table, ACCESS_ROWS, (Range){0});
    kernel_embedding_forward(pass->backend, &args);
    for (int64_t i = 0; i < lookups.count; i++) {
        Lookup lookup = lookups.items[i];
        if (lookup_starts_panel(lookups, i))
            args.table = source->acquire(source, table, ACCESS_ROWS, lookup.panel);
        kernel_embedding_forward(pass->backend, &(EmbeddingForwardArgs){
                                                    .out = tensor_slice_rows(args.out, (Range){lookup.token, 1}),
                                                    .table = args.table,
                                                    .ids = tensor_slice_rows(args.ids, (Range){lookup.token, 1}),
                                                    .first_id = args.first_id + lookup.panel.first,
                                                });
    }
    pool_free(&pool);
}

typedef struct {
    Parameter table;
    Tensor ids, out;
} EmbeddingSaved;

static void embedding_backward(Pass *pass, const void *context)
{
    const EmbeddingSaved *saved = context;
    if (pass_spec(pass, saved->table)->frozen)
        return;
    kernel_embedding_backward(pass->backend, &(EmbeddingBackwardArgs){
                                                 .accumulator = pass_accumulator(pass, saved->table),
                                                 .d_out = tape_gradient(pass, saved->out),
                                                 .ids = saved->ids,
                                                 .first_id = first_local_id(pass, saved->table),
                                             });
}

static Tensor embedding_forward(Pass *pass, Parameter table, Tensor ids)
{
    Tensor out = tape_output(pass, ids, placement_local_shape(pass->placement, table, DTYPE_F32).columns);
    EmbeddingForwardArgs args = {.out = out, .ids = ids, .first_id = first_local_id(pass, table)};
    TileSource *source = pass_tile_source(pass, table);
    if (!source) {
        args.table = pass_weight_for(pass, table, ACCESS_ROWS);
        kernel_embedding_forward(pass->backend, &args);
    } else if (ids.rows) {
        lookup_streamed(pass, source, table, args);
    }
    if (pass_spec(pass, table)->parallel_style == COLUMN_PARALLEL)
        pass_all_reduce(pass, out, REDUCE_SUM);

    EmbeddingSaved saved = {.table = table, .ids = ids, .out = out};
    TAPE_RECORD(pass, embedding_backward, saved, out);
    return out;
}

Tensor nn_embedding(Pass *pass, Parameter table)
{
    Tensor out = embedding_forward(pass, table, pass_token_inputs(pass)->ids);
    pass_call_hook(pass, (HookCall){.point = HOOK_EMBEDDINGS, .values = out});
    return out;
}

Tensor nn_position_embedding(Pass *pass, Parameter table)
{
    return embedding_forward(pass, table, pass_token_inputs(pass)->positions);
}
