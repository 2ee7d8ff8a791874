#include "data/tokenizers/parts.h"
#include "data/tokenizers/rewrite.h"

/* What becomes of the matches. INVERTED swaps them with the gaps between them. */
enum { ISOLATED, REMOVED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS, INVERTED = 8 };
static const char *const behaviors[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};

typedef struct {
    Flow *flow;
    const Step *step;
    Piece piece;
    int64_t first, end; /* of the word that may still grow */
    bool matched;       /* its last span */
} Split;

/* Takes the next span, a match or a gap, which reaches to `end`. */
static void split_take(Split *split, int64_t end, bool matched)
{
    int behavior = split->step->mode & ~INVERTED;
    matched ^= split->step->mode >= INVERTED;
    bool joins = (behavior == MERGED_WITH_PREVIOUS && matched && !split->matched) ||
                 (behavior == MERGED_WITH_NEXT && !matched && split->matched) ||
                 (behavior == CONTIGUOUS && matched == split->matched);
    if (!joins) {
        flow_pass_slice(split->flow, split->step, split->piece, split->first, split->end);
        split->first = behavior == REMOVED && matched ? end : split->end;
    }
    split->end = end;
    split->matched = matched;
}

static void split_run(Flow *flow, const Step *step, Piece piece)
{
    Split split = {flow, step, piece};
    for (Search search = {&step->pattern, &flow->matcher, piece.text}; search_next(&search);) {
        if (search.first > split.end)
            split_take(&split, search.first, false);
        split_take(&split, search.end, true);
    }
    if (piece.text.size > split.end)
        split_take(&split, piece.text.size, false);
    flow_pass_slice(flow, step, piece, split.first, split.end);
}

static void split_append(Reader *reader, Chain *chain, Pattern pattern, int behavior)
{
    chain_append(reader, chain, (Step){split_run, .pattern = pattern, .mode = behavior});
}

static void expression_append(Reader *reader, Chain *chain, const char *expression, int behavior)
{
    split_append(reader, chain, pattern_compile(reader, text_of(expression)), behavior);
}

static void split_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    int behavior = reader_choice(reader, part, "behavior", behaviors, NULL);
    bool inverted = reader_flag(reader, part, "invert", false);
    split_append(reader, chain, pattern_read(reader, part), behavior | (inverted ? INVERTED : 0));
}

static void byte_level_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    static const char gpt2[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
    if (reader_flag(reader, part, "add_prefix_space", true))
        chain_append(reader, chain, step_prefix(reader, text_of(" "), PREFIX_IF_ABSENT));
    if (reader_flag(reader, part, "use_regex", true))
        expression_append(reader, chain, gpt2, ISOLATED);
    chain_append(reader, chain, step_to_alphabet());
}

static void metaspace_append(Reader *reader, const json_t *part, int mode, void *chain)
{
    Metaspace metaspace = metaspace_read(reader, part);
    chain_append(reader, chain, step_replace(reader, pattern_literal(reader, text_of(" ")), metaspace.replacement));
    if (metaspace.prefixed)
        chain_append(reader, chain, step_prefix(reader, metaspace.replacement, metaspace.mode));
    if (reader_flag(reader, part, "split", true))
        split_append(reader, chain, pattern_literal(reader, metaspace.replacement), MERGED_WITH_NEXT);
}

static void digits_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    expression_append(reader, chain, "\\p{N}",
                      reader_flag(reader, part, "individual_digits", false) ? ISOLATED : CONTIGUOUS);
}

static void whitespace_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    expression_append(reader, chain, "[" PATTERN_WORD "]+|[^" PATTERN_WORD "\\s]+", REMOVED | INVERTED);
}

static void whitespace_split_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    expression_append(reader, chain, "\\s+", REMOVED);
}

static void punctuation_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    expression_append(reader, chain, "[\\p{P}$+<=>^`|~]",
                      reader_choice(reader, part, "behavior", behaviors, "Isolated"));
}

static void delimiter_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    split_append(reader, chain, pattern_literal(reader, reader_text(reader, part, "delimiter", NULL)), REMOVED);
}

void pre_tokenizer_read(Reader *reader, const json_t *part, Chain *chain)
{
    static const PartType types[] = {
        {"ByteLevel", byte_level_read},
        {"Split", split_read},
        {"Metaspace", metaspace_append},
        {"Digits", digits_read},
        {"Whitespace", whitespace_read},
        {"WhitespaceSplit", whitespace_split_read},
        {"Punctuation", punctuation_read},
        {"CharDelimiterSplit", delimiter_read},
        {0},
    };
    parts_read(reader, part, types, "pretokenizers", chain);
}
