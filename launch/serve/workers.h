/* A few threads for what would hold up the event loop: reading JSON, templates, tokenizing, and writing long answers.
 */
#pragma once

#include "core/pool.h"

typedef struct Workers Workers;

typedef struct Chore {
    void (*run)(void *context);
    void *context;
    struct Chore *next;
} Chore;

/* Freeing the pool waits for the chores that were given. */
Workers *workers_open(Pool *pool);

/* Chores start in turn. Each must stand until it has started. */
void workers_give(Workers *workers, Chore *chore);
