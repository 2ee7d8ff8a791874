/* Downloads models from the Hugging Face hub into the cache that transformers uses, like huggingface_hub's
 * snapshot_download. */
#pragma once

#include "core/error.h"
#include "core/log.h"
#include "core/memory/pool.h"

#define ADAPTER_CONFIG_FILE "adapter_config.json"

/* The names that PEFT gives an adapter's weights, in the order of its preference, and then NULL. */
extern const char *const adapter_weight_file_names[];

typedef enum {
    HUB_CONFIG_FILES,  /* the config, the generation config, the tokenizer's files and the chat template */
    HUB_WEIGHT_FILES,  /* one set of weights, for a commit whose config files have been fetched */
    HUB_ADAPTER_FILES, /* likewise an adapter's weights */
} HubFileSet;

typedef struct {
    const char *name;     /* without a revision */
    const char *revision; /* the commit */
    const char *folder;   /* its snapshot in the cache */
} HubModel;

/* Returns whether the text has the form "name" or "owner/name", perhaps followed by "@revision". */
bool hub_is_repo_id(const char *text);

/* Returns whether `pinned` names a commit of the model of which `name` names only a branch or a tag. */
bool hub_pin_resolves(const char *pinned, const char *name);

/* Makes sure that a set of a model's files is in the cache. A branch or a tag stands for the commit that it names now,
 * or for the cached one if the hub is down or refuses. Any number of processes may fetch one model at once. */
MUST_CHECK bool hub_fetch(Pool *pool, Log *log, const char *name, HubFileSet file_set, HubModel *model, Error *error);
