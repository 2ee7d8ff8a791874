/* libsentencepiece, whose interface is C++, for C. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Spm Spm;

typedef struct {
    int32_t count;
    int32_t begin, end; /* -1 if the model has none */
} SpmIds;

typedef struct {
    const char *bytes;
    size_t size;
    bool special; /* a control piece, or the unknown one */
} SpmPiece;

/* NULL if the bytes are no model. */
Spm *spm_open(const char *bytes, size_t size);
void spm_close(void *spm);

SpmIds spm_ids(const Spm *spm);
SpmPiece spm_piece(const Spm *spm, int32_t id);

/* Calls `emit` with each id. Many threads may share a model. */
bool spm_encode(const Spm *spm, const char *bytes, size_t size, void (*emit)(void *target, int32_t id), void *target);

#ifdef __cplusplus
}
#endif
