/* To a container, whose tensors are the model's own. */
#include <math.h>

#include "launch/convert/convert.h"
#include "models/weights/formats/elements.h"
#include "models/weights/packing.h"
#include "models/weights/panels.h"

typedef struct {
    const ParameterSpec *spec;
    bool keeps_scales; /* it is in FP8 already, in blocks that panels can hold */
} Origin;

typedef struct {
    Conversion *conversion;
    ModelSource scales; /* the source, with each element of FP8 reading as its scale */
    ContainerTensor *tensors;
    Origin *origins; /* of each */
    int count;
} Listing;

/* Unless a floating type other than their own was asked for, the values stay. */
static bool values_round(const Conversion *conversion, const char *name, float *values, int64_t count, Error *error)
{
    int asked = conversion->settings->dtype;
    StoredType type = (StoredType)(asked - 1);
    if ((asked != ASKED_BF16 && asked != ASKED_F16) || source_stored_type(&conversion->source, name) == type)
        return true;
    for (int64_t i = 0; i < count; i++) {
        float rounded = half_widen(type, half_narrow(type, values[i]));
        if (isinf(rounded) && isfinite(values[i]))
            return FAIL_INPUT(error, "tensor '%s' holds %g, which overflows %s; choose a wider type", name, values[i],
                              stored_type_names[type]);
        values[i] = rounded;
    }
    return true;
}

static bool rows_pack(const Conversion *conversion, const char *name, Tensor stored, const float *values,
                      const float *scales, Error *error)
{
    if (tensor_lead(stored))
        return packing_quantise(stored, values, scales, conversion->threads) ||
               FAIL_INPUT(error, "tensor '%s' holds values that are not finite, which %s cannot", name,
                          container_type_name(stored.dtype));
    return !stored.in_panels || packing_pack(stored, values, conversion->threads) ||
           FAIL_INPUT(error, PANELS_MISTYPED, conversion->source.folder, name);
}

static bool rows_produce(void *context, int index, int64_t first_row, Tensor stored, Error *error)
{
    Pool pool = {0};
    const Listing *listing = context;
    Conversion *conversion = listing->conversion;
    const ContainerTensor *tensor = &listing->tensors[index];
    Origin origin = listing->origins[index];
    int64_t height = tensor->rows / tensor->matrices;
    int64_t padded = container_shape(tensor).rows / tensor->matrices;
    Range rows = {first_row / padded * height + first_row % padded, min_i64(stored.rows, height - first_row % padded)};
    Range columns = {0, stored.columns};
    Part part = {tensor->name, tensor->rows};
    stored.rows = rows.count;
    float *values = stored.in_panels ? POOL_NEW(&pool, float, tensor_count(stored)) : stored.data;
    float *scales = origin.keeps_scales ? POOL_NEW(&pool, float, tensor_count(stored)) : NULL;
    bool ok =
        source_read_part(&conversion->source, part, origin.spec->columns, rows, columns, values, error) &&
        (!scales || source_read_part(&listing->scales, part, origin.spec->columns, rows, columns, scales, error)) &&
        conversion_accept(conversion, part.name, values, tensor_count(stored), error) &&
        values_round(conversion, part.name, values, tensor_count(stored), error) &&
        rows_pack(conversion, part.name, stored, values, scales, error);
    pool_free(&pool);
    return ok;
}

static ModelSource scales_view(Pool *pool, const ModelSource *source)
{
    ModelSource view = *source;
    view.stored = POOL_NEW(pool, const StoredTensor *, source->schema.count);
    for (int i = 0; source->stored && i < source->schema.count; i++) {
        StoredTensor *copy = POOL_NEW(pool, StoredTensor, 1);
        *copy = *source->stored[i];
        copy->reads_scales = true;
        view.stored[i] = copy;
    }
    return view;
}

static bool parameter_keeps_scales(const ModelSource *source, const ParameterSpec *spec)
{
    bool keeps = source->stored && packing_takes_panels(spec);
    for (const Part *part = spec->parts; keeps && part < spec->parts + parts_count(spec->parts); part++) {
        Range holders = schema_holders(&source->schema, part->name);
        for (int64_t i = holders.first; i < range_end(holders); i++)
            keeps &= source->stored[i]->scales && !source->schema.tensors[i].transposed &&
                     source->stored[i]->block[1] % SCALE_COLUMNS == 0;
    }
    return keeps;
}

/* Matrices that tensor parallelism leaves whole, such as routers and tables of positions, are small and touchy. */
static DType parameter_dtype(const Conversion *conversion, const ParameterSpec *spec, Tensor as_stored,
                             bool *keeps_scales)
{
    int asked = conversion->settings->dtype;
    *keeps_scales = (asked == ASKED_AUTO || asked == ASKED_FP8) && parameter_keeps_scales(&conversion->source, spec);
    if (*keeps_scales)
        return DTYPE_FP8;
    if (!as_stored.in_panels || asked == ASKED_AUTO || (asked >= ASKED_INT8 && spec->cut == CUT_NONE))
        return as_stored.dtype;
    return asked == ASKED_INT8 ? DTYPE_I8 : asked == ASKED_FP8 ? DTYPE_FP8 : panels_dtype((StoredType)(asked - 1));
}

bool container_convert(Conversion *conversion, const char *path, Error *error)
{
    Pool *pool = conversion->pool;
    const Model *model = &conversion->model;
    int64_t most = (int64_t)MOST_PARTS * model->parameter_count;
    Listing listing = {conversion, scales_view(pool, &conversion->source), POOL_NEW(pool, ContainerTensor, most),
                       POOL_NEW(pool, Origin, most)};
    for (const ParameterSpec *spec = model->parameters; spec < model->parameters + model->parameter_count; spec++) {
        Origin origin = {spec};
        Tensor shape = panels_shape(&conversion->source, spec, uncut_leaves);
        DType dtype = parameter_dtype(conversion, spec, shape, &origin.keeps_scales);
        for (const Part *part = spec->parts; part < spec->parts + parts_count(spec->parts); part++) {
            listing.origins[listing.count] = origin;
            listing.tensors[listing.count++] = (ContainerTensor){
                part->name, dtype, part->rows, shape.columns, max_i64(1, spec->experts), shape.in_panels};
        }
    }
    ContainerContent content = {listing.tensors,
                                listing.count,
                                rows_produce,
                                &listing,
                                export_assets(conversion),
                                export_types(conversion),
                                conversion->settings->shard_bytes};
    return container_write(path, &content, error);
}
