/* Converts to a container for weight streaming, with quantization to int8 or FP8 if that is asked for. */
#include <math.h>

#include "launch/convert/convert.h"
#include "models/weights/formats/dtypes.h"
#include "models/weights/stores/packing.h"
#include "models/weights/stores/panel_store.h"

typedef struct {
    const ParameterSpec *spec;
    bool keeps_scales; /* it is in FP8 already, with blocks that panels can hold, and so is not quantized again */
} TensorOrigin;

typedef struct {
    Conversion *conversion;
    ModelSource scales; /* the source, but with each FP8 element reading as its scale */
    ContainerTensor *tensors;
    TensorOrigin *origins; /* [tensor] */
    int count;
} ContainerConversion;

/* Rounds the values to bf16 or f16, if that was asked for and is not their dtype already. */
static bool values_round(const Conversion *conversion, const char *name, float *values, int64_t count, Error *error)
{
    int requested = conversion->settings->dtype;
    if (requested != CONVERT_BF16 && requested != CONVERT_F16)
        return true;
    StoredType type = convert_stored_type(requested);
    if (source_stored_type(&conversion->source, name) == type)
        return true;
    for (int64_t i = 0; i < count; i++) {
        float rounded = half_to_float(type, half_from_float(type, values[i]));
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
    if (tensor_scale_elements(stored))
        return packing_quantize(stored, values, scales, conversion->threads) ||
               FAIL_INPUT(error, "tensor '%s' holds values that are not finite, which %s cannot", name,
                          container_type_name(stored.dtype));
    return !stored.in_panels || packing_pack(stored, values, conversion->threads) ||
           FAIL_INPUT(error, STORED_TYPE_MISMATCH, conversion->source.folder, name);
}

static bool rows_produce(void *context, int index, int64_t first_row, Tensor stored, Error *error)
{
    Pool pool = {0};
    const ContainerConversion *state = context;
    Conversion *conversion = state->conversion;
    const ContainerTensor *tensor = &state->tensors[index];
    TensorOrigin origin = state->origins[index];
    int64_t matrix_rows = tensor->rows / tensor->matrices;
    int64_t padded_rows = container_shape(tensor).rows / tensor->matrices;
    int64_t matrix = first_row / padded_rows;
    int64_t row = first_row % padded_rows;
    Range rows = {matrix * matrix_rows + row, min_i64(stored.rows, matrix_rows - row)};
    Range columns = {0, stored.columns};
    ParameterPart part = {tensor->name, tensor->rows};
    stored.rows = rows.count;
    float *values = stored.in_panels ? POOL_NEW(&pool, float, tensor_numel(stored)) : stored.data;
    float *scales = origin.keeps_scales ? POOL_NEW(&pool, float, tensor_numel(stored)) : NULL;
    bool ok = source_read_part(&conversion->source, part, origin.spec->columns, rows, columns, values, error) &&
              (!scales || source_read_part(&state->scales, part, origin.spec->columns, rows, columns, scales, error)) &&
              conversion_check_values(conversion, part.name, values, tensor_numel(stored), error) &&
              values_round(conversion, part.name, values, tensor_numel(stored), error) &&
              rows_pack(conversion, part.name, stored, values, scales, error);
    pool_free(&pool);
    return ok;
}

/* Replicated matrices, such as MoE routers and position embeddings, are small and sensitive, and so are never
 * quantized. */
static DType parameter_dtype(const Conversion *conversion, const ParameterSpec *spec, bool *keeps_scales)
{
    int requested = conversion->settings->dtype;
    *keeps_scales =
        (requested == CONVERT_AUTO || requested == CONVERT_FP8) && source_has_fp8_panels(&conversion->source, spec);
    if (*keeps_scales)
        return DTYPE_FP8;
    if (!packing_uses_panels(spec) || requested == CONVERT_AUTO ||
        (requested >= CONVERT_INT8 && spec->parallel_style == REPLICATED))
        return source_float_dtype(&conversion->source, spec);
    if (requested == CONVERT_INT8)
        return DTYPE_I8;
    return requested == CONVERT_FP8 ? DTYPE_FP8 : stored_type_dtype(convert_stored_type(requested));
}

bool convert_to_container(Conversion *conversion, const char *path, Error *error)
{
    Pool *pool = conversion->pool;
    const Model *model = &conversion->model;
    int64_t max_tensors = (int64_t)MAX_FUSED_PARTS * model->parameter_count;
    ContainerConversion state = {.conversion = conversion,
                                 .scales = source_scales_view(pool, &conversion->source),
                                 .tensors = POOL_NEW(pool, ContainerTensor, max_tensors),
                                 .origins = POOL_NEW(pool, TensorOrigin, max_tensors)};
    for (const ParameterSpec *spec = model->parameters; spec < model->parameters + model->parameter_count; spec++) {
        TensorOrigin origin = {spec};
        DType dtype = parameter_dtype(conversion, spec, &origin.keeps_scales);
        for (const ParameterPart *part = spec->parts; part < spec->parts + parameter_part_count(spec->parts); part++) {
            state.origins[state.count] = origin;
            state.tensors[state.count++] = (ContainerTensor){.name = part->name,
                                                             .dtype = dtype,
                                                             .rows = part->rows,
                                                             .columns = max_i64(1, spec->columns),
                                                             .matrices = max_i64(1, spec->experts),
                                                             .in_panels = packing_uses_panels(spec)};
        }
    }
    ContainerContent content = {.tensors = state.tensors,
                                .count = state.count,
                                .produce = rows_produce,
                                .context = &state,
                                .assets = hf_export_files(conversion),
                                .stored_types = hf_export_stored_types(conversion),
                                .max_file_bytes = conversion->settings->shard_bytes};
    return container_write(path, &content, error);
}
