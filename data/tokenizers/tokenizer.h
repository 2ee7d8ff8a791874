/* Text to ids and back: by bytes, by a tokenizer.json, or by a SentencePiece model. An open tokenizer never changes, so
 * any number of threads may use it. */
#pragma once

#include <jansson.h>

#include "core/io/file.h"
#include "core/sha256.h"
#include "data/tokens.h"

/* Ids 0 to 255 are bytes, and 256 ends a document. */
#define TOKENIZER_BYTES "bytes"

#define CHAT_TEMPLATE_FILE "chat_template.jinja"

typedef struct {
    const char *name; /* the one that transformers looks for, whatever the file was called */
    Text text;
} TokenizerFile;

typedef struct {
    TokenizerFile *items;
    int count;
} TokenizerFiles;

/* An id that a tokenizer lacks is -1. */
typedef struct {
    const char *name;
    int64_t vocab_size; /* the highest id, plus one */
    int32_t eos_token_id;
    int32_t prefix_token_id;       /* what transformers puts before a text */
    int32_t suffix_token_id;       /* and after it, as for T5 */
    bool clean_up_spaces;          /* transformers takes spaces from before punctuation as it decodes */
    json_t *special_tokens;        /* texts by role, such as "eos_token" */
    const char *chat_template;     /* or NULL */
    const char *tool_use_template; /* the one named tool_use, which takes its place in a chat with tools; or NULL */
    TokenizerFiles files;          /* a folder of these opens as the same tokenizer */
    Digest digest; /* of what its files define, but not of paths, formatting or templates. Checkpoints store it */
    Digest encoding_digest; /* of all that decides a text's ids: that, and what its class in transformers puts in its
                               place */
    struct TokenizerPipeline *pipeline;
} Tokenizer;

/* `name` is "bytes", a folder in Hugging Face's layout, or a tokenizer.json or .model file in such a folder. */
MUST_CHECK bool tokenizer_open(Pool *pool, const char *name, Tokenizer *tokenizer, Error *error);

/* The model that a tokenizer is for. In transformers, its family has a say in how the files are read. */
typedef struct {
    const char *model_type;   /* or NULL */
    bool ignore_model_config; /* the files are a checkpoint's or a container's, so a config.json beside them has no say
                               */
} TokenizerOptions;

MUST_CHECK bool tokenizer_open_with(Pool *pool, const char *name, TokenizerOptions use, Tokenizer *tokenizer,
                                    Error *error);

/* Its files, changed so that transformers puts the end token after each text, as an encoder was trained to expect. */
TokenizerFiles tokenizer_files_with_eos(Pool *pool, const Tokenizer *tokenizer);

/* Whether a folder holds a file that is meant as a tokenizer, usable or not. */
bool tokenizer_exists_in(const char *folder);

bool tokenizer_is_bytes(const Tokenizer *tokenizer);

/* Adds no special token, but finds the added tokens that the text spells out. Except to the byte tokenizer, a character
 * that is not valid UTF-8 counts as U+FFFD. Cutting a text in two may change its ids. It is bad input if a character
 * has no token, or a pattern gives up on the text. */
MUST_CHECK bool tokenizer_encode(Pool *pool, const Tokenizer *tokenizer, Text text, Tokens *tokens, Error *error);

/* The same, but it passes over those faults. For probing, never for the ids that a model gets. */
Tokens tokenizer_encode_lossy(Pool *pool, const Tokenizer *tokenizer, Text text);

/* A whole text, without the space that encoding put before it. Special and unknown ids give no text. The result need
 * not be valid UTF-8. */
Text tokenizer_decode(Pool *pool, const Tokenizer *tokenizer, Tokens tokens);

/* The bytes that a token adds to a text under way, which may be part of a character. They belong to the tokenizer. */
Text tokenizer_token_bytes(const Tokenizer *tokenizer, int32_t id);

/* A SentencePiece model begins afresh after each added token, and at intervals in between. This finds such a place from
 * byte `least` on, as the end of `*before`: the interval, or one byte of the token. False for other models. */
MUST_CHECK bool tokenizer_find_split_point(const Tokenizer *tokenizer, Text text, int64_t least, Range *before);

/* The bytes of the first special token that a text spells out and that encoding would find; empty if there is none. */
Range tokenizer_find_special(const Tokenizer *tokenizer, Text text);

/* Replaces all its templates by one, in the tokenizer's files too. Only before threads share the tokenizer. */
void tokenizer_set_chat_template(Pool *pool, Tokenizer *tokenizer, const char *source);

/* Of how it encodes and decodes, whatever its class has overruled in its files. It is for comparing, and never stored.
 */
Digest tokenizer_behavior_digest(const Tokenizer *tokenizer);

/* Of the templates and the special tokens that they see. */
Digest tokenizer_chat_digest(const Tokenizer *tokenizer);

/* Whether it is one of those that stand for no text. */
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

/* The id of a token as the tokenizer's files write it, such as "<|im_end|>" or "Ġthe"; or -1. */
int32_t tokenizer_token_to_id(const Tokenizer *tokenizer, const char *token);

/* The reverse; empty for an unknown id. It belongs to the tokenizer. */
Text tokenizer_id_to_token(const Tokenizer *tokenizer, int32_t id);
