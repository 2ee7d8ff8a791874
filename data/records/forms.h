/* What a record means. Each form that data sets come in becomes a text, a prompt with its completion, or messages. */
#pragma once

#include "data/chat/template.h"
#include "data/records/columns.h"

typedef struct {
    RecordForm form;
    Text text;                /* of a document */
    Text prompt, completion;  /* where these are strings */
    Chat chat;                /* otherwise. Its messages have our keys, and are yet to be normalised */
    signed char *train_flags; /* for each message: 1 if it asks to count in the loss, -1 if it must not, or else 0 */
} Example;

typedef struct {
    const ColumnMapping *columns;
    const char *field; /* NULL to go by the record's keys */
    bool is_seq2seq;   /* the model has no chat template, and takes a prompt with a completion */
    bool is_csv;       /* so an empty string may stand for a value that is missing */
} FormSettings;

/* `record` has our names for its columns. The example lasts as long as both it and the pool. If
 * no form fits, it fails with FORM_TEXT. */
MUST_CHECK bool example_read(Pool *pool, FormSettings settings, json_t *record, Example *example, Error *error);
