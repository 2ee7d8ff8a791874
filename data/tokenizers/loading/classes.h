/* transformers' tokenizer classes, such as LlamaTokenizer. Some keep only the vocabulary of a tokenizer's files and
 * build the other components themselves, and some model types force a class whatever the files say. This follows
 * AutoTokenizer in transformers 5. */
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

/* Returns the class that AutoTokenizer would choose. `definition` is tokenizer.json, or NULL for a SentencePiece model.
 * It also writes the choice into the files, so that transformers makes the same one beside the model that they are for.
 */
TokenizerClass class_resolve(TokenizerReader *reader, TokenizerSources *sources, const TokenizerConfig *config,
                             const json_t *definition);

/* Does the same for vocab.json and merges.txt, which mean nothing without a class. That is GPT-2's unless another is
 * named. The reader fails for a class that MINX cannot build. */
TokenizerClass class_resolve_for_merges(TokenizerReader *reader, TokenizerSources *sources,
                                        const TokenizerConfig *config);

/* Returns the components of tokenizer.json that the class builds, or NULL if it builds none. Their `model` holds only
 * options. */
json_t *class_components(TokenizerReader *reader, TokenizerClass class, const TokenizerConfig *config,
                         const json_t *definition);

/* Returns whether a space goes before the text that follows an added token, and not only before the whole text. */
bool class_is_legacy(TokenizerReader *reader, TokenizerClass class, const TokenizerConfig *config);

/* Returns the special tokens beyond the config's usual ones, by name: the class's defaults, and keys such as
 * image_token. */
json_t *class_special_tokens(Pool *pool, TokenizerClass class, const TokenizerConfig *config);
