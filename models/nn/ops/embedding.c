/* Embedding lookups. Under tensor parallelism each rank holds a part of the vocabulary and gives -0 for other ids. That
 * changes no bit of a sum, so the reduction merely copies the owner's row. */
#include <stdlib.h>

#include "models/nn/ops.h"
#include "models/nn/ops/trainable_tokens.h"
#include "models/nn/sequence_parallel.h"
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

static bool table_is_partitioned(const Pass *pass, Parameter table)
{
    return pass_spec(pass, table)->parallel_style == COLUMN_PARALLEL && pass->placement->mesh.tensor.size > 1;
}

typedef struct {
    Parameter table;
    Tensor ids, out;
} EmbeddingSaved;

static void embedding_backward(Pass *pass, const void *context)
{
    const EmbeddingSaved *saved = context;
    Tensor d_out = tape_gradient(pass, saved->out);
    trainable_tokens_lookup_backward(pass, d_out, saved->table);
    if (pass_spec(pass, saved->table)->frozen)
        return;
    if (table_is_partitioned(pass, saved->table))
        d_out = sp_all_gather(pass, d_out);
    kernel_embedding_backward(pass->backend, &(EmbeddingBackwardArgs){
                                                 .accumulator = pass_accumulator(pass, saved->table),
                                                 .d_out = d_out,
                                                 .ids = saved->ids,
                                                 .first_id = first_local_id(pass, saved->table),
                                             });
}

static void table_lookup(Pass *pass, Tensor out, Parameter table, Tensor ids)
{
    EmbeddingForwardArgs args = {.out = out, .ids = ids, .first_id = first_local_id(pass, table)};
    TileSource *source = pass_tile_source(pass, table);
    if (!source) {
        args.table = pass_weight_for(pass, table, ACCESS_ROWS);
        kernel_embedding_forward(pass->backend, &args);
    } else if (ids.rows) {
        lookup_streamed(pass, source, table, args);
    }
}

/* Selective activation checkpointing keeps the result, since it needs a collective. */
static Tensor lookup_and_reduce(Pass *pass, Parameter table, Tensor ids, int64_t width)
{
    Tensor out = pass_alloc_kept(pass, sp_own_rows(pass, ids), pass->placement->numerics.activation, width);
    if (pass->reuses_kept)
        return out;
    int64_t arena_used = pass->arena->used;
    Tensor partial = sp_partial_alloc(pass, out);
    table_lookup(pass, partial, table, ids);
    sp_reduce(pass, out, partial);
    trainable_tokens_lookup(pass, out, table);
    pass->arena->used = arena_used;
    return out;
}

static Tensor embedding_forward(Pass *pass, Parameter table, Tensor ids)
{
    int64_t width = placement_local_shape(pass->placement, table, DTYPE_F32).columns;
    EmbeddingSaved saved = {.table = table, .ids = ids};
    if (table_is_partitioned(pass, table)) {
        saved.out = tape_adopt(pass, lookup_and_reduce(pass, table, ids, width));
    } else {
        saved.ids = sp_own_rows(pass, ids);
        saved.out = tape_output(pass, saved.ids, width);
        table_lookup(pass, saved.out, table, saved.ids);
        trainable_tokens_lookup(pass, saved.out, table);
    }
    TAPE_RECORD(pass, embedding_backward, saved, saved.out);
    return saved.out;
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

Tensor nn_features(Pass *pass)
{
    return sp_own_rows(pass, pass_token_inputs(pass)->features);
}
