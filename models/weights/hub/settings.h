/* The environment variables that huggingface_hub reads. */
#pragma once

#include "core/error.h"
#include "core/memory/pool.h"
#include "parallel/world.h"

/* Collective. mpirun takes no variable to other hosts unasked. So that no rank sends a token where rank 0 would not,
 * each takes rank 0's endpoint and switches, unless it has its own. */
void hub_settings_broadcast(const World *world);

/* An empty one counts as unset. */
const char *hub_setting(const char *variable, const char *fallback);

MUST_CHECK bool hub_setting_seconds(const char *variable, const char *fallback, long *seconds, Error *error);

bool hub_is_offline(void);

/* The folder that holds every model's part of the cache. */
const char *hub_cache_root(Pool *pool);

typedef struct {
    const char *text;   /* NULL if none is to be sent */
    const char *source; /* a variable or a file, for messages */
    bool is_withheld;   /* by HF_HUB_DISABLE_IMPLICIT_TOKEN */
} HubToken;

MUST_CHECK bool hub_token_read(Pool *pool, HubToken *token, Error *error);
