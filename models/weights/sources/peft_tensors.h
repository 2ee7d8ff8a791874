/* PEFT's adapter_model.safetensors: what it calls each A and B, and how it lays them out. */
#pragma once

#include "models/families/schemas/schema.h"
#include "models/nn/lora.h"
#include "models/weights/formats/tensor_file.h"

/* In PEFT's files every name starts with this. */
#define PEFT_PREFIX "base_model.model."

/* One A or B, or a table's trainable tokens. Its rows and columns are counted as we hold it. */
typedef struct {
    const char *name;                     /* without PEFT_PREFIX */
    const LoraModule *module;             /* NULL for tokens */
    ParameterPart parts[MAX_FUSED_PARTS]; /* ours, which lie in it one below another */
    int64_t rows, columns;
    bool is_b;
    /* PEFT holds the B of a stack as [outputs, rank, experts], flattened to a matrix; ours is [experts, outputs, rank].
     * This is 1 for any other tensor, whose layout is ours. */
    int64_t interleaved;
} PeftTensor;

typedef struct {
    PeftTensor *items;
    int count;
} PeftTensors;

/* Lists the A and the B of each of a model's modules, and its trainable tokens. */
PeftTensors peft_tensors_list(Pool *pool, const Model *model);

/* Returns the name and the shape that a tensor has in PEFT's files. */
StoredTensor peft_tensor_stored_shape(const PeftTensor *tensor);

/* Lists the tensors of an adapter's file or folder. Their names are in today's spelling, without PEFT_PREFIX. */
MUST_CHECK bool peft_file_open(Pool *pool, const char *path, TensorFile *file, Error *error);

/* Reads an adapter's tensors for one model, on one thread. */
typedef struct PeftReader PeftReader;

/* Checks that the file has every tensor of the model that is not `in_base`, and no other. `schema` is the base's. */
MUST_CHECK bool peft_reader_open(Pool *pool, const Model *model, const Schema *schema, const TensorFile *file,
                                 PeftReader **reader, Error *error);

/* Fills a slice on any device. */
MUST_CHECK bool peft_reader_read(PeftReader *reader, Backend *backend, const Slice *slice, Error *error);
