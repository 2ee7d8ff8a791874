/* Works out the rows of a pack, and writes them to a table. docs/data.md has the format. */
#pragma once

#include "data/pack.h"

typedef struct {
    const Corpus *corpus;
    PackShape shape;
    PackRules rules;
} PackTask;

/* A TableMaker for a PackTask. */
MUST_CHECK bool pack_make(const void *task, const TableFile *file, Error *error);

/* Gives the pack the columns and the counts of such a table. */
void pack_read(Pack *pack, Table *table);
