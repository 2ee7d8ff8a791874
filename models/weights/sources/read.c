/* Reads the values of a matched source, whatever its format. */
#include <string.h>

#include "kernels/reference/reference.h"
#include "models/nn/weights.h"
#include "models/weights/container/shard_map.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/added_rows.h"
#include "models/weights/sources/hf_loader.h"
#include "models/weights/sources/merged.h"
#include "models/weights/sources/source.h"

/* Reads each slice from the adapter's own files, or from its base. */
static bool adapter_read(const ModelSource *source, Backend *backend, SliceList slices, Error *error)
{
    Pool pool = {0};
    SliceList own = {0}, of_base = {0};
    for (const Slice *slice = slices.items; slice < slices.items + slices.count; slice++) {
        SliceList *list = source_holding(source, strchr(slice->name, '/') + 1) == source ? &own : &of_base;
        POOL_APPEND(&pool, list->items, list->count, *slice);
    }
    bool ok = !of_base.count || source_read(source->base, backend, of_base, error);
    for (int i = 0; ok && source->peft && i < own.count; i++)
        ok = peft_reader_read(source->peft_reader, backend, &own.items[i], error);
    if (ok && !source->peft && own.count)
        ok = checkpoint_read(backend, &source->checkpoint, own, error);
    pool_free(&pool);
    return ok;
}

bool source_read(const ModelSource *source, Backend *backend, SliceList slices, Error *error)
{
    if (source->merge)
        return merged_read(source->merge, backend, slices, error);
    if (source->added_rows.model)
        return added_rows_read(source, backend, slices, error);
    if (source->lora)
        return adapter_read(source, backend, slices, error);
    if (source->checkpoint.manifest)
        return checkpoint_read(backend, &source->checkpoint, slices, error);
    bool ok = true;
    for (int i = 0; ok && i < slices.count; i++) {
        if (source->container)
            ok = container_read_slice(source->container, backend, &slices.items[i], error);
        else
            ok = hf_loader_read_slice(&source->schema, source->hf_tensors, backend, &slices.items[i], error);
    }
    return ok;
}

bool source_read_on_host(const ModelSource *source, Slice *slice, Error *error)
{
    Backend *host = backend_on_host("reference", &reference_kernels, 1);
    bool ok = source_read(source, host, (SliceList){slice, 1}, error);
    backend_close(host);
    return ok;
}

bool source_read_part(const ModelSource *source, ParameterPart part, int64_t part_columns, Range rows, Range columns,
                      float *values, Error *error)
{
    Pool pool = {0};
    Slice slice = {.name = pool_format(&pool, WEIGHTS_GROUP "/%s", part.name),
                   .values = tensor_shape(DTYPE_F32, rows.count, columns.count),
                   .first_row = rows.first,
                   .first_column = columns.first,
                   .global_rows = part.rows,
                   .global_columns = max_i64(1, part_columns),
                   .is_vector = !part_columns};
    slice.values.data = values;
    bool ok = source_read_on_host(source, &slice, error);
    pool_free(&pool);
    return ok;
}
