/* What the module that links Apache Arrow gives to the programs, which load it only to read a Parquet or Arrow file. */
#pragma once

#include "core/base.h"

#define ARROW_MODULE_SYMBOL "minx_arrow_module"

typedef enum {
    PART_JSON,   /* goes out as it is */
    PART_STRING, /* needs quotes and escapes */
    PART_BYTES,  /* of any kind */
    PART_FILE,   /* the bytes of an image or another file that a cell holds */
} JsonPart;

/* Receives a row's JSON, part by part. */
typedef struct {
    void (*put)(void *context, JsonPart kind, const char *bytes, int64_t size);
    void *context;
} JsonOutput;

typedef struct ArrowFile ArrowFile;

typedef struct {
    const char *version; /* MINX's */
    /* Always returns a file to close; its first error comes from `next`. If there are any `columns`, the others read as
     * null. */
    ArrowFile *(*open)(const char *path, bool is_parquet, const char *const *columns, int count);
    /* Writes a row, or at the end nothing. Returns NULL, or what is wrong with the file. */
    const char *(*next)(ArrowFile *file, JsonOutput output);
    void (*close)(ArrowFile *file);
} ArrowModule;
