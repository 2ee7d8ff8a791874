/* A source that is a LoRA adapter: PEFT's folder, or a LoRA run's checkpoint. It holds the parameters that are not
 * `in_base`, and another source, its base, holds the rest. */
#pragma once

#include "models/weights/sources/source.h"

#define HEAD_TENSOR "lm_head.weight"

/* Returns whether a located source is PEFT's folder, or the adapter's file in one. */
bool source_is_peft_adapter(const ModelSource *source);

/* Reads the config of such a source, and lists its tensors. */
MUST_CHECK bool adapter_open_peft(Pool *pool, Log *log, ModelSource *source, Error *error);

/* Reads the LoRA config in a checkpoint's manifest. Without one, `*lora` becomes NULL. */
MUST_CHECK bool manifest_read_lora(Pool *pool, const Node *manifest, const LoraConfig **lora, Error *error);

/* Where a user says that an adapter's base is. */
typedef struct {
    const char *folder;            /* what a path is relative to */
    const char *name;              /* NULL for the base that the adapter names */
    const char *option;            /* how to give `name`, for errors */
    const Checkpoint *recorded_in; /* if not NULL, the base that this records stands in for the adapter's own */
} BaseChoice;

/* Opens an adapter's base. Any other source needs none, and must not be given one. */
MUST_CHECK bool source_open_base(Pool *pool, Log *log, BaseChoice choice, ModelSource *source, Error *error);

/* Builds the model of an open source, with its adapter if it is one. */
MUST_CHECK bool source_build_model(Pool *pool, const ModelSource *source, Model *model, Error *error);

/* Returns an adapter's base, and any other source itself. */
static inline const ModelSource *source_base(const ModelSource *source)
{
    return source->base ? source->base : source;
}

/* Returns the source whose own files hold one of the model's tensors. The weights must be matched. */
static inline const ModelSource *source_holding(const ModelSource *source, const char *name)
{
    return json_object_get(source->adapter_tensors, name) ? source : source_base(source);
}
