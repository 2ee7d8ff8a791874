/* Builds the tokenization pipeline from a tokenizer's files: added tokens, normalizer, pre-tokenizer and model. */
#pragma once

#include "data/tokenizers/components/added_tokens.h"
#include "data/tokenizers/components/components.h"
#include "data/tokenizers/loading/classes.h"

typedef struct TokenizerPipeline {
    StepList steps; /* from text to ids */
    Vocabulary vocabulary;
    AddedVocabulary added;
    Text *token_bytes; /* [vocab_size]: what each id decodes to */
    LeadingSpaceTrim trim;
    Digest rules_digest; /* covers the model and the steps before it, as they run */
    bool is_bytes;       /* the ids are the bytes of any text, so no step runs */
} TokenizerPipeline;

/* What tokenizer.json or a SentencePiece model contributes, before added tokens and the class's defaults join it. */
typedef struct {
    TokenizerClass class;
    StepList normalizer;
    StepList model_steps; /* the pre-tokenizer and the model: from normalized text to ids */
    StepList decoder;
    const json_t *added_tokens;
    const bool *is_special; /* for each id of a SentencePiece model; otherwise NULL */
    Affixes affixes;        /* as the files have them */
    Affixes class_affixes;  /* as the class has them */
    bool is_bpe;
    int32_t eos_token_id;    /* unless tokenizer_config.json names one */
    Sha256 hash;             /* covers what the files define */
    json_t *class_overrides; /* what the class builds in place of the files' components, or NULL */
} PipelineBuilder;

/* Sets all of the tokenizer but its name, and reads no file. It writes into `sources` what they left implicit. */
MUST_CHECK bool tokenizer_pipeline_build(Pool *pool, TokenizerSources *sources, Tokenizer *tokenizer, Error *error);

/* Returns the id of an added token or of one in the vocabulary, or NO_TOKEN. */
int32_t tokenizer_pipeline_token_to_id(const TokenizerPipeline *pipeline, Text text);

/* Returns empty text for an unknown id. */
Text tokenizer_pipeline_id_to_token(const TokenizerPipeline *pipeline, int32_t id);
