/* Allocates and loads weights in their stored types. */
#include "models/weights/stores/panel_store.h"

#include "models/weights/container/shard_map.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/stores/packing.h"

/* A checkpoint's files are opened anew for each chunk of this size. FP8's scales take as much again as its values. */
enum { STAGING_FLOATS = 2 * MIB };

DType stored_type_dtype(StoredType type)
{
    static const DType dtypes[] = {[STORED_F32] = DTYPE_F32, [STORED_BF16] = DTYPE_BF16, [STORED_F16] = DTYPE_F16};
    return dtypes[type];
}

/* Returns the container in which a parameter lies, or NULL. */
static const Container *container_of(const ModelSource *source, const ParameterSpec *spec)
{
    return source_holding(source, spec->parts[0].name)->container;
}

/* A fused parameter whose parts differ in dtype is held in f32. */
DType source_float_dtype(const ModelSource *source, const ParameterSpec *spec)
{
    StoredType type = packing_uses_panels(spec) ? source_stored_type(source, spec->parts[0].name) : STORED_F32;
    for (int i = 1; i < parameter_part_count(spec->parts); i++)
        type = source_stored_type(source, spec->parts[i].name) == type ? type : STORED_F32;
    return stored_type_dtype(type);
}

DType source_parameter_dtype(const ModelSource *source, const ParameterSpec *spec)
{
    const Container *container = container_of(source, spec);
    return container ? container_find(container, spec->parts[0].name)->dtype : source_float_dtype(source, spec);
}

bool source_has_fp8_panels(const ModelSource *source, const ParameterSpec *spec)
{
    bool has_panels = source->hf_tensors && packing_uses_panels(spec);
    for (int part = 0; has_panels && part < parameter_part_count(spec->parts); part++) {
        Range pieces = schema_tensors_of_part(&source->schema, spec->parts[part].name);
        for (int64_t i = pieces.first; i < range_end(pieces); i++)
            has_panels &= source->hf_tensors[i]->scales && !source->schema.tensors[i].transposed &&
                          source->hf_tensors[i]->scale_block[1] % SCALE_GROUP_COLUMNS == 0;
    }
    return has_panels;
}

ModelSource source_scales_view(Pool *pool, const ModelSource *source)
{
    ModelSource view = *source;
    view.hf_tensors = POOL_NEW(pool, const StoredTensor *, source->schema.count);
    for (int i = 0; source->hf_tensors && i < source->schema.count; i++) {
        StoredTensor *copy = POOL_NEW(pool, StoredTensor, 1);
        *copy = *source->hf_tensors[i];
        copy->reads_scales = true;
        view.hf_tensors[i] = copy;
    }
    return view;
}

Tensor panel_store_shape(const Placement *placement, Parameter parameter, DType dtype)
{
    const ParameterSpec *spec = placement_spec(placement, parameter);
    bool is_packed = placement->numerics.choice == NUMERICS_EXACT ? packing_uses_panels(spec) : dtype >= DTYPE_I8;
    return is_packed ? packing_shape(spec, placement_leaves(placement, parameter), dtype)
                     : placement_local_shape(placement, parameter, placement->numerics.weight);
}

static Tensor fixed_acquire(Weights *weights, int unit, Parameter parameter)
{
    return weights->shards[parameter.index];
}

Weights *fixed_store_create(Pool *pool, Tensor *tensors)
{
    Weights *weights = POOL_NEW(pool, Weights, 1);
    *weights = (Weights){.acquire = fixed_acquire, .shards = tensors};
    return weights;
}

Weights *panel_store_create(Pool *pool, const Placement *placement, const ModelSource *source, Arena *arena)
{
    Tensor *tensors = POOL_NEW(pool, Tensor, placement->model->parameter_count);
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++) {
        if (!placement_holds(placement, parameter))
            continue;
        DType dtype = source_parameter_dtype(source, placement_spec(placement, parameter));
        tensors[parameter.index] = arena_alloc_tensor(arena, panel_store_shape(placement, parameter, dtype));
    }
    return fixed_store_create(pool, tensors);
}

/* What the loading of one parameter needs. */
typedef struct {
    const ModelSource *source, *scales;
    Backend *backend;
    const ParameterSpec *spec;
    Leaves leaves;
} ParameterLoad;

/* Returns the slices of `values`, which are the partition's rows from `first_row` on. */
static SliceList load_slices(Pool *pool, const ParameterLoad *load, Tensor values, int64_t first_row)
{
    SliceList slices = {0};
    parameter_slices(pool, load->spec, load->leaves, WEIGHTS_GROUP, values, first_row, &slices);
    return slices;
}

static bool slices_read_on_host(const ModelSource *source, SliceList slices, Error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < slices.count; i++)
        ok = source_read_on_host(source, &slices.items[i], error);
    return ok;
}

/* Reads the partition's rows from `first_row` as floats, and packs them into `packed`, on the host. FP8 is quantized
 * again with the scales that it had, which gives its codes back. */
static bool chunk_pack(Pool *pool, const ParameterLoad *load, Tensor packed, int64_t first_row, Error *error)
{
    const char *name = load->spec->parts[0].name;
    Tensor floats = tensor_shape(DTYPE_F32, packed.rows, packed.columns);
    Tensor scales = floats;
    floats.data = POOL_NEW(pool, float, tensor_numel(floats));
    if (!slices_read_on_host(load->source, load_slices(pool, load, floats, first_row), error))
        return false;
    if (packed.dtype != DTYPE_FP8)
        return packing_pack(packed, floats.data, load->backend->threads) ||
               FAIL_INPUT(error, STORED_TYPE_MISMATCH, load->source->folder, name);
    scales.data = POOL_NEW(pool, float, tensor_numel(scales));
    return slices_read_on_host(load->scales, load_slices(pool, load, scales, first_row), error) &&
           (packing_quantize(packed, floats.data, scales.data, load->backend->threads) ||
            FAIL_INPUT(error, "%s: %s holds values that are not finite", load->source->folder, name));
}

/* Loads some panels of one matrix, such as one expert, which start at `first_row` of the partition. */
static bool matrix_load(const ParameterLoad *load, Tensor matrix, int64_t first_row, Error *error)
{
    int64_t chunk_rows = round_up(ceil_div(STAGING_FLOATS, matrix.columns), PANEL_ROWS);
    bool ok = true;
    for (int64_t first = 0; ok && first < matrix.rows; first += chunk_rows) {
        Pool pool = {0};
        Tensor chunk = tensor_slice_rows(matrix, range_chunk(matrix.rows, first, chunk_rows));
        Tensor packed = chunk;
        packed.data = pool_alloc(&pool, tensor_bytes(packed), 1);
        ok = chunk_pack(&pool, load, packed, first_row + first, error);
        backend_upload(load->backend, chunk, packed.data);
        backend_synchronize(load->backend, STREAM_COMPUTE);
        pool_free(&pool);
    }
    return ok;
}

/* `first_row` also counts the padding that starts each expert on a new panel. */
static bool panels_load(const ParameterLoad *load, Tensor panels, int64_t first_row, Error *error)
{
    const ParameterSpec *spec = load->spec;
    int64_t rows = parameter_local_shape(spec, load->leaves, DTYPE_F32).rows;
    int64_t matrix_rows = spec->experts ? parameter_expert_rows(spec) : rows;
    for (int64_t first = 0; first < rows; first += matrix_rows) {
        Range matrix = {packing_padded_rows(spec, (Range){first, matrix_rows}).first, matrix_rows};
        Range held = range_intersect(matrix, (Range){first_row, panels.rows});
        if (held.count && !matrix_load(load, tensor_slice_rows(panels, (Range){held.first - first_row, held.count}),
                                       first + held.first - matrix.first, error))
            return false;
    }
    return true;
}

static bool parameter_load(Pool *pool, const ParameterLoad *load, Tensor tensor, int64_t first_row, Error *error)
{
    if (!tensor.in_panels)
        return source_read(load->source, load->backend, load_slices(pool, load, tensor, first_row), error);
    const Container *container = container_of(load->source, load->spec);
    if (!container)
        return panels_load(load, tensor, first_row, error);
    ShardMap map = shard_map_create(container, load->spec, load->leaves);
    return shard_map_load(&map, load->backend, first_row, tensor, &(int64_t){0}, error);
}

bool panel_store_load(const Placement *placement, const ModelSource *source, Backend *backend, const Tensor *tensors,
                      const int64_t *first_rows, Error *error)
{
    Pool pool = {0};
    ModelSource scales = source_scales_view(&pool, source_base(source));
    bool ok = true;
    for (Parameter parameter = {0}; ok && parameter.index < placement->model->parameter_count; parameter.index++) {
        ParameterLoad load = {
            .source = source,
            .scales = &scales,
            .backend = backend,
            .spec = placement_spec(placement, parameter),
            .leaves = placement_leaves(placement, parameter),
        };
        int64_t first_row = first_rows ? first_rows[parameter.index] : 0;
        if (tensors[parameter.index].rows)
            ok = parameter_load(&pool, &load, tensors[parameter.index], first_row, error);
    }
    pool_free(&pool);
    return ok;
}
