#include "parallel/checkpoint/host_slices.h"

#include <string.h>

enum { PIECE_FLOATS = 4 * MIB };

int64_t slices_bytes(SliceList slices)
{
    int64_t bytes = 0;
    for (int i = 0; i < slices.count; i++)
        bytes += tensor_bytes(slices.items[i].values);
    return bytes;
}

SliceList slices_alloc_on_host(Pool *pool, SliceList slices)
{
    SliceList copy = {POOL_NEW(pool, Slice, slices.count), slices.count};
    for (int i = 0; i < slices.count; i++) {
        const Slice *slice = &slices.items[i];
        copy.items[i] = *slice;
        copy.items[i].name = pool_strndup(pool, slice->name, strlen(slice->name));
        copy.items[i].values.data = POOL_NEW(pool, float, tensor_numel(slice->values));
    }
    return copy;
}

void slices_download(Backend *backend, SliceList slices, SliceList copy)
{
    for (int i = 0; i < slices.count; i++)
        backend_download(backend, copy.items[i].values.data, slices.items[i].values);
    backend_synchronize(backend, STREAM_COMPUTE);
}

/* Copies what `piece`, on the host, has in common with `target`. */
static void piece_deliver(const Slice *piece, Backend *backend, const Slice *target)
{
    Range rows =
        range_intersect((Range){piece->first_row, piece->values.rows}, (Range){target->first_row, target->values.rows});
    Range columns = range_intersect((Range){piece->first_column, piece->values.columns},
                                    (Range){target->first_column, target->values.columns});
    if (!rows.count || !columns.count)
        return;
    Tensor from =
        tensor_slice_columns(tensor_slice_rows(piece->values, (Range){rows.first - piece->first_row, rows.count}),
                             (Range){columns.first - piece->first_column, columns.count});
    Tensor to =
        tensor_slice_columns(tensor_slice_rows(target->values, (Range){rows.first - target->first_row, rows.count}),
                             (Range){columns.first - target->first_column, columns.count});
    int64_t step = tensor_is_contiguous(from) && tensor_is_contiguous(to) ? rows.count : 1;
    for (Range part = {0, step}; part.first < rows.count; part.first += step)
        backend_upload(backend, tensor_slice_rows(to, part), tensor_slice_rows(from, part).data);
    backend_synchronize(backend, STREAM_COMPUTE);
}

/* Only the root has a `source`. Its values travel a few rows at a time. */
static void slice_broadcast(const World *world, int root, const Slice *source, Backend *backend, SliceList targets)
{
    Pool pool = {0};
    struct {
        Slice slice;
        int64_t name_length;
    } header = {source ? *source : (Slice){0}, source ? (int64_t)strlen(source->name) : 0};
    world_broadcast(world, root, &header, sizeof header);
    char *name = source ? pool_format(&pool, "%s", source->name) : POOL_NEW(&pool, char, header.name_length + 1);
    world_broadcast(world, root, name, header.name_length);

    Tensor whole = header.slice.values;
    int64_t step = min_i64(whole.rows, max_i64(1, PIECE_FLOATS / max_i64(1, whole.columns)));
    float *received = source ? NULL : POOL_NEW(&pool, float, step *whole.columns);
    for (int64_t first = 0; first < whole.rows; first += step) {
        Slice piece = header.slice;
        piece.first_row += first;
        piece.values = tensor_slice_rows(whole, range_chunk(whole.rows, first, step));
        if (!source)
            piece.values.data = received;
        world_broadcast(world, root, piece.values.data, tensor_bytes(piece.values));
        for (int i = 0; i < targets.count; i++)
            if (strcmp(targets.items[i].name, name) == 0)
                piece_deliver(&piece, backend, &targets.items[i]);
    }
    pool_free(&pool);
}

void slices_reshard(const World *world, SliceList sources, Backend *backend, SliceList targets)
{
    for (int root = 0; root < world->size; root++) {
        int count = sources.count;
        world_broadcast(world, root, &count, sizeof count);
        for (int i = 0; i < count; i++)
            slice_broadcast(world, root, root == world->rank ? &sources.items[i] : NULL, backend, targets);
    }
}
