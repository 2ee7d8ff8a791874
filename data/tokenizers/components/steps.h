/* Each component of a tokenizer becomes one or more steps in a list. A step takes a piece of text and forwards its
 * results to the next step: a normalizer one rewritten piece, a pre-tokenizer several smaller ones. The last step
 * writes the output. A list never changes once it is built, and all the state of one encoding is in its StepRunner. */
#pragma once

#include "data/tokenizers/components/pattern.h"

enum { TOKENIZER_MAX_STEPS = 64 };

typedef struct {
    Text text;
    bool is_first; /* it starts where the whole text does */
} TextPiece;

typedef struct StepRunner StepRunner;

/* The meaning of `data`, `pattern`, `text` and `mode` is up to `run`. */
typedef struct TokenizerStep {
    void (*run)(StepRunner *runner, const struct TokenizerStep *step, TextPiece piece);
    const void *data;
    Pattern pattern;
    Text text;
    int mode;
    int64_t max_growth; /* the most bytes that it makes of one byte; 0 if it adds none */
} TokenizerStep;

typedef struct {
    TokenizerStep items[TOKENIZER_MAX_STEPS];
    int count;
} StepList;

struct StepRunner {
    const StepList *steps;
    PatternMatcher matcher;
    Buffer step_buffers[TOKENIZER_MAX_STEPS]; /* each step's rewritten piece */
    Buffer model_buffers[3];                  /* scratch memory for the last step */
    int64_t text_size;                        /* the size of the whole input */
    Buffer output;                            /* ids, or text */
    bool has_unencodable;
    int32_t unencodable; /* the first character for which the model had no token */
};

/* One "type" that a component in tokenizer.json may have. A table of them ends with a row that has no type. */
typedef struct ComponentType {
    const char *type;
    void (*read)(TokenizerReader *reader, const json_t *component, int mode, void *target);
    int mode; /* tells apart the rows that share a function */
} ComponentType;

/* Reads a component, or each of those that a Sequence lists under `list_key`. A NULL component is an absent one. */
void components_read(TokenizerReader *reader, const json_t *component, const ComponentType *types, const char *list_key,
                     void *target);

/* Fails the reader if the list would be too long, or could make a text grow too much. */
void step_list_append(TokenizerReader *reader, StepList *steps, TokenizerStep step);

/* Ends a list whose output is text, with a step that concatenates the pieces. */
void step_list_append_collector(TokenizerReader *reader, StepList *steps);

StepRunner runner_create(const StepList *steps);
void runner_free(StepRunner *runner);

/* Runs a text through the steps. Returns the output, which lasts until the next run. */
Text runner_run(StepRunner *runner, Text text);

/* Hands a piece to the step after `step`, unless it is empty. */
static inline void runner_forward(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    const TokenizerStep *next = step + 1;
    if (piece.text.size)
        next->run(runner, next, piece);
}

static inline void runner_forward_slice(StepRunner *runner, const TokenizerStep *step, TextPiece piece, int64_t first,
                                        int64_t end)
{
    runner_forward(runner, step, (TextPiece){text_slice(piece.text, first, end), piece.is_first && first == 0});
}

/* Returns the step's own buffer, emptied. */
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
    if (!runner->has_unencodable)
        runner->unencodable = character;
    runner->has_unencodable = true;
}
