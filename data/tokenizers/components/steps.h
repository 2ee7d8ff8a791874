/* Every part of a tokenizer is a step in a chain. A step takes a piece of text, and hands the next step what it makes
 * of it: a rewritten piece, or several smaller ones. The last step writes the output. A chain does not change once it
 * is read; all that a run changes is in its Flow. */
#pragma once

#include "data/tokenizers/components/pattern.h"

enum { TOKENIZER_MAX_STEPS = 64 };

typedef struct {
    Text text;
    bool is_first; /* it starts where the whole text does */
} TextPiece;

typedef struct StepRunner StepRunner;

typedef struct TokenizerStep {
    void (*run)(StepRunner *runner, const struct TokenizerStep *step, TextPiece piece);
    const void *data;
    Pattern pattern;
    Text text;
    int mode;
    int64_t max_growth; /* the most bytes that it makes of one; 0 if it adds none */
} TokenizerStep;

typedef struct {
    TokenizerStep items[TOKENIZER_MAX_STEPS];
    int count;
} StepList;

struct StepRunner {
    const StepList *steps;
    PatternMatcher matcher;
    Buffer step_buffers[TOKENIZER_MAX_STEPS];
    Buffer model_buffers[3]; /* for the last step */
    int64_t text_size;       /* of the whole text */
    Buffer output;
    bool has_unencodable;
    int32_t unencodable; /* the first character for which the model had no token */
};

/* One type that a section of tokenizer.json may name. A table of them ends with a row that has no type. */
typedef struct ComponentType {
    const char *type;
    void (*read)(TokenizerReader *reader, const json_t *component, int mode, void *target);
    int mode;
} ComponentType;

/* Reads a part, or each of those that a Sequence lists under `list_key`. NULL is no part. */
void components_read(TokenizerReader *reader, const json_t *component, const ComponentType *types, const char *list_key,
                     void *target);

void step_list_append(TokenizerReader *reader, StepList *steps, TokenizerStep step);

/* Ends a chain whose output is text. */
void step_list_append_collector(TokenizerReader *reader, StepList *steps);

StepRunner runner_create(const StepList *steps);
void runner_free(StepRunner *runner);

/* The output, which lasts until the next run. */
Text runner_run(StepRunner *runner, Text text);

/* Hands a piece to the step after `step`, unless it is empty. */
static inline void runner_forward(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    if (piece.text.size)
        step[1].run(runner, step + 1, piece);
}

static inline void runner_forward_slice(StepRunner *runner, const TokenizerStep *step, TextPiece piece, int64_t first,
                                        int64_t end)
{
    runner_forward(runner, step, (TextPiece){text_slice(piece.text, first, end), piece.is_first && first == 0});
}

/* The step's own buffer, emptied. */
static inline Buffer *runner_step_buffer(StepRunner *runner, const TokenizerStep *step)
{
    Buffer *buffer = &runner->step_buffers[step - runner->steps->items];
    buffer->size = 0;
    return buffer;
}

static inline void runner_emit_id(StepRunner *runner, int32_t id)
{
    BUFFER_PUSH(&runner->output, int32_t, id);
}

static inline void runner_note_unencodable(StepRunner *runner, int32_t character)
{
    runner->unencodable = runner->has_unencodable ? runner->unencodable : character;
    runner->has_unencodable = true;
}
