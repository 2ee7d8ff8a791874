/* The tokenizer turns text into token ids and back. It loads a Hugging Face tokenizer.json or a SentencePiece model,
 * and gives the ids that transformers' AutoTokenizer gives. There is also a built-in byte tokenizer. An open tokenizer
 * never changes, so any number of threads may use it.
 *
 * loading/ reads the files, components/ has the normalizers, pre-tokenizers, post-processors and decoders, models/ has
 * BPE, Unigram and SentencePiece, and pipeline.c puts them together. */
#pragma once

#include <jansson.h>

#include "core/io/file.h"
#include "core/sha256.h"
#include "data/tokens.h"

/* The name of the byte tokenizer. Its ids 0 to 255 are bytes, and 256 is EOS. */
#define TOKENIZER_BYTES "bytes"

#define CHAT_TEMPLATE_FILE "chat_template.jinja"

typedef struct {
    const char *name; /* the name that transformers looks for, whatever the file was called */
    Text text;
} TokenizerFile;

typedef struct {
    TokenizerFile *items;
    int count;
} TokenizerFiles;

/* An id that the tokenizer lacks is -1. */
typedef struct {
    const char *name;
    int64_t vocab_size; /* the highest id, plus one */
    int32_t eos_token_id;
    int32_t prefix_token_id;       /* what add_special_tokens puts before a text: usually BOS */
    int32_t suffix_token_id;       /* what it puts after a text: EOS, for T5 */
    bool clean_up_spaces;          /* clean_up_tokenization_spaces: decoding drops the spaces before punctuation */
    json_t *special_tokens;        /* the special tokens map, such as {"eos_token": "</s>"} */
    const char *chat_template;     /* Jinja source, or NULL */
    const char *tool_use_template; /* replaces it in a chat with tools; or NULL */
    TokenizerFiles files;          /* a folder of these opens as the same tokenizer */
    /* This covers what the files define, but not paths, formatting or chat templates. Checkpoints store it. */
    Digest digest;
    /* This covers all that decides a text's ids: `digest`, and what the tokenizer class overrides. */
    Digest encoding_digest;
    struct TokenizerPipeline *pipeline;
} Tokenizer;

/* Opens a tokenizer. `name` is "bytes", a folder in Hugging Face's layout, or a tokenizer.json or .model file in one.
 */
MUST_CHECK bool tokenizer_open(Pool *pool, const char *name, Tokenizer *tokenizer, Error *error);

/* In transformers, the model's type affects how its tokenizer's files are read. */
typedef struct {
    const char *model_type;   /* of the model that the tokenizer is for; or NULL */
    bool ignore_model_config; /* the files are a checkpoint's or a container's, so a config.json beside them has no say
                               */
} TokenizerOptions;

MUST_CHECK bool tokenizer_open_with(Pool *pool, const char *name, TokenizerOptions options, Tokenizer *tokenizer,
                                    Error *error);

/* Returns whether a folder holds a file that is meant as a tokenizer, usable or not. */
bool tokenizer_exists_in(const char *folder);

bool tokenizer_is_bytes(const Tokenizer *tokenizer);

/* Encodes as with add_special_tokens=False: it adds no BOS or EOS, but matches added tokens in the text. Invalid UTF-8
 * counts as U+FFFD, except to the byte tokenizer. Splitting a text in two may change its ids. Fails if a character has
 * no token, or if a regex backtracks beyond its limit. */
MUST_CHECK bool tokenizer_encode(Pool *pool, const Tokenizer *tokenizer, Text text, Tokens *tokens, Error *error);

/* Like tokenizer_encode, but it ignores those errors. Use it for probing, never for the ids that a model gets. */
Tokens tokenizer_encode_lossy(Pool *pool, const Tokenizer *tokenizer, Text text);

/* Decodes a whole text, without the space that encoding put before it. Special and unknown ids are skipped. The result
 * need not be valid UTF-8. decode_stream.h decodes one token at a time. */
Text tokenizer_decode(Pool *pool, const Tokenizer *tokenizer, Tokens tokens);

/* Returns the bytes that a token adds in the middle of a text, which may be part of a character. They belong to the
 * tokenizer. */
Text tokenizer_token_bytes(const Tokenizer *tokenizer, int32_t id);

/* Returns the id of a token as the vocabulary writes it, such as "<|im_end|>" or "Ġthe", or -1. */
int32_t tokenizer_token_to_id(const Tokenizer *tokenizer, const char *token);

/* Returns a token as the vocabulary writes it, or empty text for an unknown id. It belongs to the tokenizer. */
Text tokenizer_id_to_token(const Tokenizer *tokenizer, int32_t id);

/* Returns whether it is a special token, which decodes to no text. */
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

/* Returns the byte range of the first special token that encoding would match in the text, which is empty if none. */
Range tokenizer_find_special(const Tokenizer *tokenizer, Text text);

/* Finds where a text can be split without changing a SentencePiece model's ids, at or after byte `min_offset`. Such a
 * model starts afresh after each added token, and after each chunk of a long text. The split point is the end of
 * `*before`, which is that chunk, or the token's last byte. Returns false if there is none, and for other models. */
MUST_CHECK bool tokenizer_find_split_point(const Tokenizer *tokenizer, Text text, int64_t min_offset, Range *before);

/* Replaces all the chat templates by one, in the tokenizer's files too. Call it before threads share the tokenizer. */
void tokenizer_set_chat_template(Pool *pool, Tokenizer *tokenizer, const char *source);

/* Returns the files, changed so that transformers appends EOS to each text, as an encoder was trained to expect. */
TokenizerFiles tokenizer_files_with_eos(Pool *pool, const Tokenizer *tokenizer);

/* Returns a digest of how it encodes and decodes, leaving out whatever its class overrides in the files. This is for
 * comparing two tokenizers, and is never stored. */
Digest tokenizer_behavior_digest(const Tokenizer *tokenizer);

/* Returns a digest of the chat templates and of the special tokens that they see. */
Digest tokenizer_chat_digest(const Tokenizer *tokenizer);
