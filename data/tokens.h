/* A sequence of token ids. */
#pragma once

#include <stdint.h>

typedef struct {
    int32_t *ids;
    int64_t count;
} Tokens;
