#include "models/weights/formats/dtypes.h"

#include "core/math/portable_math.h"

const char *const stored_type_names[] = {"f32", "bf16", "f16", NULL};

static const FileDType elements[] = {
    [STORED_F32] = {.type = STORED_F32,
                    .size = 4,
                    .safetensors = "F32",
                    .torch = "torch.float32",
                    .torch_storage = "torch.FloatStorage"},
    [STORED_BF16] = {.type = STORED_BF16,
                     .size = 2,
                     .safetensors = "BF16",
                     .torch = "torch.bfloat16",
                     .torch_storage = "torch.BFloat16Storage"},
    [STORED_F16] = {.type = STORED_F16,
                    .size = 2,
                    .safetensors = "F16",
                    .torch = "torch.float16",
                    .torch_storage = "torch.HalfStorage"},
    {.type = STORED_INTEGER,
     .size = 4,
     .safetensors = "I32",
     .torch = "torch.int32",
     .torch_storage = "torch.IntStorage"},
    {.type = STORED_INTEGER,
     .size = 8,
     .safetensors = "I64",
     .torch = "torch.int64",
     .torch_storage = "torch.LongStorage"},
    {.type = STORED_OTHER,
     .size = 8,
     .safetensors = "F64",
     .torch = "torch.float64",
     .torch_storage = "torch.DoubleStorage"},
    {.type = STORED_OTHER,
     .size = 8,
     .safetensors = "C64",
     .torch = "torch.complex64",
     .torch_storage = "torch.ComplexFloatStorage"},
    {.type = STORED_OTHER,
     .size = 2,
     .safetensors = "I16",
     .torch = "torch.int16",
     .torch_storage = "torch.ShortStorage"},
    {.type = STORED_OTHER, .size = 1, .safetensors = "I8", .torch = "torch.int8", .torch_storage = "torch.CharStorage"},
    {.type = STORED_OTHER,
     .size = 1,
     .safetensors = "U8",
     .torch = "torch.uint8",
     .torch_storage = "torch.ByteStorage"},
    {.type = STORED_OTHER,
     .size = 1,
     .safetensors = "BOOL",
     .torch = "torch.bool",
     .torch_storage = "torch.BoolStorage"},
    {.type = STORED_OTHER, .size = 2, .safetensors = "U16", .torch = "torch.uint16"},
    {.type = STORED_OTHER, .size = 4, .safetensors = "U32", .torch = "torch.uint32"},
    {.type = STORED_OTHER, .size = 8, .safetensors = "U64", .torch = "torch.uint64"},
    {.type = STORED_OTHER, .size = 1, .safetensors = "F8_E4M3", .torch = "torch.float8_e4m3fn"},
    {.type = STORED_OTHER, .size = 1, .safetensors = "F8_E5M2", .torch = "torch.float8_e5m2"},
    {.type = STORED_OTHER, .size = 1, .safetensors = "F8_E8M0", .torch = "torch.float8_e8m0fnu"},
    {.type = STORED_OTHER,
     .size = 1,
     .safetensors = "U8",
     .torch = "torch.uint8",
     .torch_storage = "torch.storage.UntypedStorage"},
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
