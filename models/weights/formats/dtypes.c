/* The table of dtypes, by their names in safetensors and in PyTorch. */
#include "models/weights/formats/dtypes.h"

#include "core/math/portable_math.h"

const char *const stored_type_names[] = {"f32", "bf16", "f16", NULL};

#define DTYPE_ROW(stored_type, bytes, safetensors_name, torch_name, storage_name)                         \
    {                                                                                                     \
        .type = (stored_type), .size = (bytes), .safetensors = (safetensors_name), .torch = (torch_name), \
        .torch_storage = (storage_name)                                                                   \
    }

static const FileDType dtypes[] = {
    [STORED_F32] = DTYPE_ROW(STORED_F32, 4, "F32", "torch.float32", "torch.FloatStorage"),
    [STORED_BF16] = DTYPE_ROW(STORED_BF16, 2, "BF16", "torch.bfloat16", "torch.BFloat16Storage"),
    [STORED_F16] = DTYPE_ROW(STORED_F16, 2, "F16", "torch.float16", "torch.HalfStorage"),
    DTYPE_ROW(STORED_INTEGER, 4, "I32", "torch.int32", "torch.IntStorage"),
    DTYPE_ROW(STORED_INTEGER, 8, "I64", "torch.int64", "torch.LongStorage"),
    DTYPE_ROW(STORED_OTHER, 8, "F64", "torch.float64", "torch.DoubleStorage"),
    DTYPE_ROW(STORED_OTHER, 8, "C64", "torch.complex64", "torch.ComplexFloatStorage"),
    DTYPE_ROW(STORED_OTHER, 2, "I16", "torch.int16", "torch.ShortStorage"),
    DTYPE_ROW(STORED_OTHER, 1, "I8", "torch.int8", "torch.CharStorage"),
    DTYPE_ROW(STORED_OTHER, 1, "U8", "torch.uint8", "torch.ByteStorage"),
    DTYPE_ROW(STORED_OTHER, 1, "BOOL", "torch.bool", "torch.BoolStorage"),
    DTYPE_ROW(STORED_OTHER, 2, "U16", "torch.uint16", NULL),
    DTYPE_ROW(STORED_OTHER, 4, "U32", "torch.uint32", NULL),
    DTYPE_ROW(STORED_OTHER, 8, "U64", "torch.uint64", NULL),
    DTYPE_ROW(STORED_OTHER, 1, "F8_E4M3", "torch.float8_e4m3fn", NULL),
    DTYPE_ROW(STORED_OTHER, 1, "F8_E5M2", "torch.float8_e5m2", NULL),
    DTYPE_ROW(STORED_OTHER, 1, "F8_E8M0", "torch.float8_e8m0fnu", NULL),
    DTYPE_ROW(STORED_OTHER, 1, "U8", "torch.uint8", "torch.storage.UntypedStorage"),
};

const FileDType *file_dtype_by_name(const char *name)
{
    for (const FileDType *dtype = dtypes; dtype < dtypes + COUNT_OF(dtypes); dtype++)
        if (strcmp(name, dtype->safetensors) == 0 || strcmp(name, dtype->torch) == 0 ||
            (dtype->torch_storage && strcmp(name, dtype->torch_storage) == 0))
            return dtype;
    return NULL;
}

const FileDType *file_dtype_of(StoredType type)
{
    ASSERT(type <= STORED_F16);
    return &dtypes[type];
}

float half_to_float(StoredType type, uint16_t bits)
{
    return type == STORED_BF16 ? bf16_to_float(bits) : f16_to_float(bits);
}

uint16_t half_from_float(StoredType type, float value)
{
    if (type != STORED_BF16)
        return f16_from_float(value);
    uint16_t truncated = (uint16_t)(float_bits(value) >> 16);
    bool stays_nan = isnan(value) && (truncated & 0x7fu);
    return stays_nan ? truncated : bf16_from_float(value);
}
