/* Reads a record in any of the forms that data sets come in (text, messages, ShareGPT, Alpaca, prompt and completion)
 * as an example: a document, a prompt with its completion, or a chat. */
#pragma once

#include "data/chat/template.h"
#include "data/loss_mask/sft.h"
#include "data/records/columns.h"
#include "optim/objective.h"

typedef struct {
    RecordForm form;
    Text text;               /* a document's */
    Text prompt, completion; /* where these are strings */
    Chat chat;               /* otherwise; its messages have our keys, and are yet to be normalised */
    TrainFlag *train_flags;  /* [messages] */
} Example;

typedef struct {
    const ColumnMapping *columns;
    const char *field; /* NULL to go by the record's keys */
    bool is_seq2seq;   /* the model has no chat template, and takes a prompt with a completion */
    bool is_csv;       /* so an empty string may stand for a value that is missing */
} FormSettings;

/* `record` has our names for its columns. The example lasts as long as both it and the pool. If no form fits, it fails
 * and leaves the form FORM_TEXT. */
MUST_CHECK bool example_read(Pool *pool, FormSettings settings, json_t *record, Example *example, Error *error);

/* Sets the objective that a record's keys are meant for. Returns false if they do not show one. */
MUST_CHECK bool record_shows_objective(Pool *pool, FormSettings settings, json_t *record, ObjectiveKind *objective);
