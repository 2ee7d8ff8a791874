#include "models/weights/formats/dtypes.h"

#include "core/math/portable_math.h"

const char *const stored_type_names[] = {"f32", "bf16", "f16", NULL};

static const FileDType elements[] = {
    [STORED_F32] = {STORED_F32, 4, "F32", "torch.float32", "torch.FloatStorage"},
    [STORED_BF16] = {STORED_BF16, 2, "BF16", "torch.bfloat16", "torch.BFloat16Storage"},
    [STORED_F16] = {STORED_F16, 2, "F16", "torch.float16", "torch.HalfStorage"},
    {STORED_INTEGER, 4, "I32", "torch.int32", "torch.IntStorage"},
    {STORED_INTEGER, 8, "I64", "torch.int64", "torch.LongStorage"},
    {STORED_OTHER, 8, "F64", "torch.float64", "torch.DoubleStorage"},
    {STORED_OTHER, 8, "C64", "torch.complex64", "torch.ComplexFloatStorage"},
    {STORED_OTHER, 2, "I16", "torch.int16", "torch.ShortStorage"},
    {STORED_OTHER, 1, "I8", "torch.int8", "torch.CharStorage"},
    {STORED_OTHER, 1, "U8", "torch.uint8", "torch.ByteStorage"},
    {STORED_OTHER, 1, "BOOL", "torch.bool", "torch.BoolStorage"},
    {STORED_OTHER, 2, "U16", "torch.uint16"},
    {STORED_OTHER, 4, "U32", "torch.uint32"},
    {STORED_OTHER, 8, "U64", "torch.uint64"},
    {STORED_OTHER, 1, "F8_E4M3", "torch.float8_e4m3fn"},
    {STORED_OTHER, 1, "F8_E5M2", "torch.float8_e5m2"},
    {STORED_OTHER, 1, "F8_E8M0", "torch.float8_e8m0fnu"},
    {STORED_OTHER, 1, "U8", "torch.uint8", "torch.storage.UntypedStorage"},
};

const FileDType *file_dtype_by_name(const char *name)
{
    for (const FileDType *element = elements; element < elements + COUNT_OF(elements); element++)
        if (strcmp(name, element->safetensors) == 0 || strcmp(name, element->torch) == 0 ||
            (element->torch_storage && strcmp(name, element->torch_storage) == 0))
            return element;
    return NULL;
}

const FileDType *file_dtype_of(StoredType type)
{
    ASSERT(type <= STORED_F16);
    return &elements[type];
}

float half_to_float(StoredType type, uint16_t bits)
{
    return type == STORED_BF16 ? bf16_to_float(bits) : f16_to_float(bits);
}

uint16_t half_from_float(StoredType type, float value)
{
    uint32_t upper = float_bits(value) >> 16;
    if (type == STORED_BF16)
        return isnan(value) && upper & 0x7fu ? (uint16_t)upper : bf16_from_float(value);
    return f16_from_float(value);
}
