/* The pre-tokenizers of tokenizer.json, which split a text into words. Each is a Split with some pattern and behaviour.
 */
#include "data/tokenizers/components/common_steps.h"
#include "data/tokenizers/components/components.h"

/* SplitDelimiterBehavior says what becomes of the matches. The flag INVERTED swaps them with the gaps between them. */
enum { ISOLATED, REMOVED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS, INVERTED = 8 };
static const char *const behaviors[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};

typedef struct {
    StepRunner *runner;
    const TokenizerStep *step;
    TextPiece piece;
    int64_t first, end; /* the current word, which may still grow */
    bool matched;       /* whether its last span was a match */
} SplitState;

/* Adds the next span, a match or a gap, which reaches to `end`. It either joins the current word or starts a new one.
 */
static void split_add_span(SplitState *split, int64_t end, bool matched)
{
    int behavior = split->step->mode & ~INVERTED;
    if (split->step->mode & INVERTED)
        matched = !matched;
    bool joins = (behavior == MERGED_WITH_PREVIOUS && matched && !split->matched) ||
                 (behavior == MERGED_WITH_NEXT && !matched && split->matched) ||
                 (behavior == CONTIGUOUS && matched == split->matched);
    if (!joins) {
        runner_forward_slice(split->runner, split->step, split->piece, split->first, split->end);
        split->first = behavior == REMOVED && matched ? end : split->end;
    }
    split->end = end;
    split->matched = matched;
}

static void split_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    SplitState split = {runner, step, piece};
    for (PatternSearch search = {&step->pattern, &runner->matcher, piece.text}; pattern_search_next(&search);) {
        if (search.first > split.end)
            split_add_span(&split, search.first, false);
        split_add_span(&split, search.end, true);
    }
    if (piece.text.size > split.end)
        split_add_span(&split, piece.text.size, false);
    runner_forward_slice(runner, step, piece, split.first, split.end);
}

static void split_append(TokenizerReader *reader, StepList *steps, Pattern pattern, int behavior)
{
    step_list_append(reader, steps, (TokenizerStep){.run = split_run, .pattern = pattern, .mode = behavior});
}

static void regex_split_append(TokenizerReader *reader, StepList *steps, const char *regex, int behavior)
{
    split_append(reader, steps, pattern_compile(reader, text_of(regex)), behavior);
}

static void split_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    int behavior = reader_choice(reader, component, "behavior", behaviors, NULL);
    bool inverted = reader_bool(reader, component, "invert", false);
    split_append(reader, steps, pattern_read(reader, component), behavior | (inverted ? INVERTED : 0));
}

static void byte_level_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    static const char gpt2[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
    if (reader_bool(reader, component, "add_prefix_space", true))
        step_list_append(reader, steps, step_prefix(reader, text_of(" "), PREFIX_IF_ABSENT));
    if (reader_bool(reader, component, "use_regex", true))
        regex_split_append(reader, steps, gpt2, ISOLATED);
    step_list_append(reader, steps, step_byte_level_encode());
}

static void metaspace_split_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    Metaspace metaspace = metaspace_read(reader, component);
    step_list_append(reader, steps, step_replace(reader, pattern_literal(reader, text_of(" ")), metaspace.replacement));
    if (metaspace.prefixed)
        step_list_append(reader, steps, step_prefix(reader, metaspace.replacement, metaspace.mode));
    if (reader_bool(reader, component, "split", true))
        split_append(reader, steps, pattern_literal(reader, metaspace.replacement), MERGED_WITH_NEXT);
}

static void digits_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    regex_split_append(reader, steps, "\\p{N}",
                       reader_bool(reader, component, "individual_digits", false) ? ISOLATED : CONTIGUOUS);
}

static void whitespace_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    regex_split_append(reader, steps, "[" PATTERN_WORD "]+|[^" PATTERN_WORD "\\s]+", REMOVED | INVERTED);
}

static void whitespace_split_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    regex_split_append(reader, steps, "\\s+", REMOVED);
}

static void punctuation_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    regex_split_append(reader, steps, "[\\p{P}$+<=>^`|~]",
                       reader_choice(reader, component, "behavior", behaviors, "Isolated"));
}

static void delimiter_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    split_append(reader, steps, pattern_literal(reader, reader_text(reader, component, "delimiter", NULL)), REMOVED);
}

void pre_tokenizer_read(TokenizerReader *reader, const json_t *component, StepList *steps)
{
    static const ComponentType types[] = {
        {"ByteLevel", byte_level_read},
        {"Split", split_read},
        {"Metaspace", metaspace_split_read},
        {"Digits", digits_read},
        {"Whitespace", whitespace_read},
        {"WhitespaceSplit", whitespace_split_read},
        {"Punctuation", punctuation_read},
        {"CharDelimiterSplit", delimiter_read},
        {0},
    };
    components_read(reader, component, types, "pretokenizers", steps);
}
