#include "models/weights/panels.h"

#include "core/portable_math.h"
#include "models/weights/formats/elements.h"

/* A checkpoint's files are opened anew for each piece of this size. */
enum { STAGING_FLOATS = 4 * MIB };

static const DType stored_dtypes[] = {[STORED_F32] = DTYPE_F32, [STORED_BF16] = DTYPE_BF16, [STORED_F16] = DTYPE_F16};

/* Floats, if its parts differ. */
static StoredType parameter_type(const ModelSource *source, const ParameterSpec *spec)
{
    StoredType type = spec->columns && !spec->in_rows ? source_stored_type(source, spec->parts[0].name) : STORED_F32;
    for (int i = 1; i < MOST_PARTS && spec->parts[i].name; i++)
        type = source_stored_type(source, spec->parts[i].name) == type ? type : STORED_F32;
    return type;
}

static void unit_ignore(Weights *weights, int unit)
{
}

typedef struct {
    Weights interface;
    const Placement *place;
} Panels;

/* Each expert of a stack starts on a new panel. `rows` are the parameter's, of whole experts or within one. */
static Range padded_rows(const ParameterSpec *spec, Range rows)
{
    if (!spec->experts)
        return rows;
    int64_t height = parameter_expert_rows(spec);
    int64_t padding = round_up(height, PANEL_ROWS) - height;
    return (Range){rows.first + rows.first / height * padding, rows.count + rows.count / height * padding};
}

static Tensor panels_acquire(Weights *weights, int unit, Parameter parameter, Range rows)
{
    rows = padded_rows(placement_spec(((Panels *)weights)->place, parameter), rows);
    ASSERT(rows.first % PANEL_ROWS == 0);
    return tensor_rows(weights->shards[parameter.index], rows);
}

Weights *weights_in_panels(Pool *pool, const Placement *place, const ModelSource *source, Arena *arena)
{
    Tensor *shards = POOL_NEW(pool, Tensor, place->model->parameter_count);
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        if (!placement_holds(place, parameter))
            continue;
        const ParameterSpec *spec = placement_spec(place, parameter);
        Tensor shape = placement_shape(place, parameter, stored_dtypes[parameter_type(source, spec)]);
        shape.rows = padded_rows(spec, (Range){0, shape.rows}).count;
        shape.in_panels = spec->columns && !spec->in_rows;
        shards[parameter.index] = arena_tensor(arena, shape);
    }
    Panels *store = POOL_NEW(pool, Panels, 1);
    *store = (Panels){{unit_ignore, panels_acquire, unit_ignore, shards}, place};
    return &store->interface;
}

/* From dense rows of floats, both on the host. Gives false if the panels' type cannot hold every value. */
static bool panels_pack(Tensor panels, const float *rows, int threads)
{
    bool exact = true;
#pragma omp parallel for num_threads(threads) reduction(&& : exact)
    for (int64_t row = 0; row < round_up(panels.rows, PANEL_ROWS); row++) {
        for (int64_t column = 0; column < panels.columns; column++) {
            float value = row < panels.rows ? rows[row * panels.columns + column] : 0.0f;
            int64_t at = panel_offset(panels, row, column);
            if (panels.dtype == DTYPE_F32) {
                ((float *)panels.data)[at] = value;
                continue;
            }
            bool is_bf16 = panels.dtype == DTYPE_BF16;
            uint16_t bits = is_bf16 ? (uint16_t)(float_bits(value) >> 16) : half_narrow(STORED_F16, value);
            ((uint16_t *)panels.data)[at] = bits;
            exact &= float_bits(is_bf16 ? bf16_to_float(bits) : f16_to_float(bits)) == float_bits(value);
        }
    }
    return exact;
}

/* `held` is one matrix, which starts at `first_row` of what this rank holds of the parameter. */
static bool matrix_load(const Placement *place, const ModelSource *source, Backend *backend, const ParameterSpec *spec,
                        Tensor held, int64_t first_row, Error *error)
{
    Pool pool = {0};
    int64_t step = round_up(min_i64(held.rows, divide_up(STAGING_FLOATS, held.columns)), PANEL_ROWS);
    Tensor floats = tensor_shape(DTYPE_F32, step, held.columns);
    Tensor packed = tensor_rows(held, (Range){0, step});
    floats.data = pool_take(&pool, tensor_bytes(floats), 1);
    packed.data = held.in_panels ? pool_take(&pool, tensor_bytes(packed), 1) : floats.data;
    bool ok = true;
    for (int64_t first = 0; ok && first < held.rows; first += step) {
        Range rows = range_piece(held.rows, first, step);
        SliceList slices = {0};
        floats.rows = packed.rows = rows.count;
        parameter_slices(&pool, spec, place->leaves, WEIGHTS_GROUP, floats, first_row + first, &slices);
        for (int i = 0; ok && i < slices.count; i++)
            ok = source_read_on_host(source, &slices.items[i], error);
        if (ok && held.in_panels && !panels_pack(packed, floats.data, backend->threads))
            ok = FAIL_INPUT(error, "%s: %s holds values that the type in its stored_types cannot; remove that key",
                            source->checkpoint.folder, spec->parts[0].name);
        backend_upload(backend, tensor_rows(held, rows), packed.data);
        backend_finish(backend, STREAM_COMPUTE);
    }
    pool_free(&pool);
    return ok;
}

bool panels_load(const Placement *place, const ModelSource *source, Backend *backend, Weights *weights, Error *error)
{
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(place, parameter);
        int64_t rows = placement_holds(place, parameter) ? placement_shape(place, parameter, DTYPE_F32).rows : 0;
        int64_t height = spec->experts ? parameter_expert_rows(spec) : rows;
        for (int64_t first = 0; first < rows; first += height) {
            Range matrix = {padded_rows(spec, (Range){first, height}).first, height};
            if (!matrix_load(place, source, backend, spec, tensor_rows(weights->shards[parameter.index], matrix), first,
                             error))
                return false;
        }
    }
    return true;
}
