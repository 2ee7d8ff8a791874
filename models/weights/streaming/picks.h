/* Reads the tiles that the data chooses, experts and rows of tables, in the order in which they were announced. Slots
 * beyond those that it needs for that keep the experts that are used most often. */
#pragma once

#include "models/weights/streaming/division.h"

typedef struct {
    const Division *division;
    Readers *readers;
    Slot *slots;
    struct Tenancy *tenancies;   /* for each slot */
    struct Standing **standings; /* for each parameter that stacks experts, of each tile */
    Pool *pool;
    struct Wish *wishes;
    int64_t taken, started, count, room; /* of the wishes. The last that was taken still has its slot */
    int64_t clock;
} Picks;

/* The readers are the caller's to set. */
Picks picks_create(Pool *pool, const Division *division);

/* The tile will be taken, after all those that were announced before it. */
void picks_announce(Picks *picks, Parameter parameter, Tile tile);

/* Gives up the slot that was taken before. This one may still be filling. */
const Slot *picks_take(Picks *picks, Tile tile);
