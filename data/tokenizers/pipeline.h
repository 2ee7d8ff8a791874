/* Puts a tokenizer together from its files. */
#pragma once

#include "data/tokenizers/added.h"
#include "data/tokenizers/classes.h"
#include "data/tokenizers/parts.h"

typedef struct Pipeline {
    Chain chain; /* from text to ids */
    Vocabulary vocabulary;
    Added added;
    Text *spellings; /* the bytes of each id */
    Trim trim;
    Digest rules; /* of the model and of the steps before it, as they run */
    bool raw;     /* ids are the bytes of any text */
} Pipeline;

/* What tokenizer.json or a SentencePiece model contributes. */
typedef struct {
    TokenizerClass class;
    Chain normalizer;
    Chain words; /* from normalised text to ids */
    Chain decoder;
    const json_t *added_tokens;
    const bool *special; /* for each id of the model; may be NULL */
    Frame frame;         /* as the files have it */
    Frame class_frame;   /* as the class has it */
    bool is_bpe;
    int32_t end_token; /* unless the settings name one */
    Sha256 hash;       /* of what the files define */
    json_t *rebuilt;   /* what the class puts in its place, or NULL */
} Draft;

/* Reads no file. Sets all of the tokenizer but its name, and writes into the sources what they left unsaid. */
MUST_CHECK bool pipeline_build(Pool *pool, Sources *sources, Tokenizer *tokenizer, Error *error);

/* Fills the draft, and the pipeline's vocabulary and trim. */
void sentencepiece_read(Reader *reader, Text model, const Settings *settings, Draft *draft, Pipeline *pipeline);

/* As tokenizer_find_restart; false for any other kind of model. */
MUST_CHECK bool sentencepiece_find_restart(const Chain *chain, Text text, int64_t least, Range *before);

/* As tokenizer_meaning. */
Digest pipeline_meaning(const Tokenizer *tokenizer);

/* NO_TOKEN if there is none. */
int32_t pipeline_find(const Pipeline *pipeline, Text text);

/* The reverse; empty if there is none. */
Text pipeline_name(const Pipeline *pipeline, int32_t id);
