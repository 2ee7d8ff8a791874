/* Copies slices to the host, and reshards them: each rank broadcasts what it has, and all keep what they need. */
#include "parallel/checkpoint/host_slices.h"

#include <string.h>

enum { CHUNK_FLOATS = 4 * MIB };

int64_t slices_bytes(SliceList slices)
{
    int64_t bytes = 0;
    for (int i = 0; i < slices.count; i++)
        bytes += tensor_bytes(slices.items[i].values);
    return bytes;
}

SliceList slices_alloc_on_host(Pool *pool, SliceList slices)
{
    SliceList copy = {.items = POOL_NEW(pool, Slice, slices.count), .count = slices.count};
    for (int i = 0; i < slices.count; i++) {
        const Slice *slice = &slices.items[i];
        copy.items[i] = *slice;
        copy.items[i].name = pool_format(pool, "%s", slice->name);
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

/* Copies the elements that `source`, on the host, has in common with `target`. */
static void overlap_upload(const Slice *source, Backend *backend, const Slice *target)
{
    Range rows = range_intersect(slice_rows(source), slice_rows(target));
    Range columns = range_intersect(slice_columns(source), slice_columns(target));
    if (!rows.count || !columns.count)
        return;
    Tensor from = slice_view(source, rows, columns);
    Tensor to = slice_view(target, rows, columns);
    int64_t step = tensor_is_contiguous(from) && tensor_is_contiguous(to) ? rows.count : 1;
    for (int64_t row = 0; row < rows.count; row += step) {
        Range part = {row, step};
        backend_upload(backend, tensor_slice_rows(to, part), tensor_slice_rows(from, part).data);
    }
    backend_synchronize(backend, STREAM_COMPUTE);
}

/* Returns the root's slice on every rank, with its name. Its values' pointer is only valid on the root. */
static Slice header_broadcast(Pool *pool, const World *world, int root, const Slice *source)
{
    struct {
        Slice slice;
        int64_t name_length;
    } header = {0};
    if (source) {
        header.slice = *source;
        header.name_length = (int64_t)strlen(source->name);
    }
    world_broadcast(world, root, &header, sizeof header);
    char *name = source ? pool_format(pool, "%s", source->name) : POOL_NEW(pool, char, header.name_length + 1);
    world_broadcast(world, root, name, header.name_length);
    header.slice.name = name;
    return header.slice;
}

/* Only the root has a `source`. Its values travel a few rows at a time. */
static void slice_broadcast(const World *world, int root, const Slice *source, Backend *backend, SliceList targets)
{
    Pool pool = {0};
    Slice slice = header_broadcast(&pool, world, root, source);
    Tensor values = slice.values;
    int64_t step = min_i64(values.rows, max_i64(1, CHUNK_FLOATS / max_i64(1, values.columns)));
    float *received = source ? NULL : POOL_NEW(&pool, float, step *values.columns);
    for (int64_t first = 0; first < values.rows; first += step) {
        Slice chunk = slice;
        chunk.first_row += first;
        chunk.values = tensor_slice_rows(values, range_chunk(values.rows, first, step));
        if (!source)
            chunk.values.data = received;
        world_broadcast(world, root, chunk.values.data, tensor_bytes(chunk.values));
        for (int i = 0; i < targets.count; i++)
            if (strcmp(targets.items[i].name, slice.name) == 0)
                overlap_upload(&chunk, backend, &targets.items[i]);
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
