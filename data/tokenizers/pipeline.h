/* Puts a tokenizer together from its files. */
#pragma once

#include "data/tokenizers/components/added_tokens.h"
#include "data/tokenizers/components/components.h"
#include "data/tokenizers/loading/classes.h"

typedef struct TokenizerPipeline {
    StepList steps; /* from text to ids */
    Vocabulary vocabulary;
    AddedVocabulary added;
    Text *token_bytes; /* the bytes of each id */
    LeadingSpaceTrim trim;
    Digest rules_digest; /* of the model and of the steps before it, as they run */
    bool is_bytes;       /* ids are the bytes of any text */
} TokenizerPipeline;

/* What tokenizer.json or a SentencePiece model contributes. */
typedef struct {
    TokenizerClass class;
    StepList normalizer;
    StepList model_steps; /* from normalised text to ids */
    StepList decoder;
    const json_t *added_tokens;
    const bool *is_special; /* for each id of the model; may be NULL */
    Affixes affixes;        /* as the files have it */
    Affixes class_affixes;  /* as the class has it */
    bool is_bpe;
    int32_t eos_token_id;    /* unless the settings name one */
    Sha256 hash;             /* of what the files define */
    json_t *class_overrides; /* what the class puts in its place, or NULL */
} PipelineBuilder;

/* Reads no file. Sets all of the tokenizer but its name, and writes into the sources what they left unsaid. */
MUST_CHECK bool tokenizer_pipeline_build(Pool *pool, TokenizerSources *sources, Tokenizer *tokenizer, Error *error);

/* Fills the draft, and the pipeline's vocabulary and trim. */
void sentencepiece_read(TokenizerReader *reader, Text model, const TokenizerConfig *settings, PipelineBuilder *builder,
                        TokenizerPipeline *pipeline);

/* As tokenizer_find_split_point; false for any other kind of model. */
MUST_CHECK bool sentencepiece_find_split_point(const StepList *steps, Text text, int64_t least, Range *before);

/* As tokenizer_behavior_digest. */
Digest tokenizer_pipeline_digest(const Tokenizer *tokenizer);

/* NO_TOKEN if there is none. */
int32_t tokenizer_pipeline_token_to_id(const TokenizerPipeline *pipeline, Text text);

/* The reverse; empty if there is none. */
Text tokenizer_pipeline_id_to_token(const TokenizerPipeline *pipeline, int32_t id);
