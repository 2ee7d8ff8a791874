/* The dtypes in safetensors and PyTorch files, and casts between the 16-bit floating ones and float. */
#pragma once

#include "models/weights/formats/tensor_file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the files' numbers are copied as they are");

typedef struct {
    StoredType type;
    int size;                  /* of one element, in bytes */
    const char *safetensors;   /* such as "BF16" */
    const char *torch;         /* such as "torch.bfloat16" */
    const char *torch_storage; /* such as "torch.BFloat16Storage"; newer dtypes have none */
} FileDType;

/* Returns the dtype that has this as any of its three names, or NULL. */
const FileDType *file_dtype_by_name(const char *name);

/* `type` must be f32, bf16 or f16. */
const FileDType *file_dtype_of(StoredType type);

/* Upcasts a bf16 or an f16, which is exact. */
float half_to_float(StoredType type, uint16_t bits);

/* Downcasts to the nearest bf16 or f16, with ties to even. A NaN keeps the bits that fit. */
uint16_t half_from_float(StoredType type, float value);
