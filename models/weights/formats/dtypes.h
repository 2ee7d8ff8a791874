/* The types of elements that weight files hold, and conversion between the floating ones and float. */
#pragma once

#include "models/weights/formats/tensor_file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the files' numbers are copied as they are");

typedef struct {
    StoredType type;
    int size;
    const char *safetensors;
    const char *torch;         /* the dtype */
    const char *torch_storage; /* the class; newer dtypes have none */
} FileDType;

/* By any of its names. NULL if there is none. */
const FileDType *file_dtype_by_name(const char *name);

/* For the floating types. */
const FileDType *file_dtype_of(StoredType type);

float half_to_float(StoredType type, uint16_t bits);

/* To nearest, and on a tie to even. A NaN keeps the bits that fit. */
uint16_t half_from_float(StoredType type, float value);
