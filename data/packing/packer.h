/* Works out the rows of a pack, and writes them to a table. docs/data.md has the format. */
#pragma once

#include "data/packing/packed_rows.h"

typedef struct {
    const Corpus *corpus;
    RowShape shape;
    PackingRules rules;
} PackingTask;

/* A TableBuilder for a PackingTask. */
MUST_CHECK bool packer_build_table(const void *task, const TableFile *file, Error *error);

/* Gives the pack the columns and the counts of such a table. */
void packer_read_table(PackedRows *pack, Table *table);
