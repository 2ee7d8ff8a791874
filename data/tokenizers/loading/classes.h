/* transformers' tokenizer classes. Some keep only the vocabulary of a tokenizer's files and build the rest themselves,
 * and some families of models take one class whatever the files say. This follows AutoTokenizer in transformers 5. */
#pragma once

#include "data/tokenizers/loading/sources.h"

typedef enum {
    CLASS_UNKNOWN, /* nothing names one, so a SentencePiece model is used as its own library would use it */
    CLASS_PLAIN,   /* takes the files as they are */
    CLASS_GPT2,
    CLASS_QWEN2,
    CLASS_LLAMA,
    CLASS_CODE_LLAMA,
    CLASS_T5,
} TokenizerClass;

/* `definition` is tokenizer.json, or NULL for a SentencePiece model. Also writes the choice into the files, so that
 * transformers makes the same one beside the model that they are for. */
TokenizerClass class_resolve(TokenizerReader *reader, TokenizerSources *sources, const TokenizerConfig *settings,
                             const json_t *definition);

/* The same for vocab.json and merges.txt, which mean nothing without a class: GPT-2's unless another is named. The
 * reader fails for one that MINX cannot build. */
TokenizerClass class_resolve_for_merges(TokenizerReader *reader, TokenizerSources *sources,
                                        const TokenizerConfig *settings);

/* The sections of tokenizer.json that the class builds, or NULL. Its `model` has only options. */
json_t *class_components(TokenizerReader *reader, TokenizerClass class, const TokenizerConfig *settings,
                         const json_t *definition);

/* Whether a space goes before what follows an added token, and not only before the whole text. */
bool class_is_legacy(TokenizerReader *reader, TokenizerClass class, const TokenizerConfig *settings);

/* Special tokens by role that are not among the usual roles of the settings: the class's defaults, and keys such as
 * image_token. */
json_t *class_special_tokens(Pool *pool, TokenizerClass class, const TokenizerConfig *settings);
