/* The digests that identify a tokenizer. Checkpoints and token caches store some, so what enters them must never
 * change.
 */
#pragma once

#include "data/tokenizers/pipeline.h"

/* Hashes a text with its size, so that the boundaries between texts count. */
void tokenizer_hash_text(Sha256 *hash, Text text);

/* Hashes the normalizer and the pre-tokenizer of tokenizer.json. */
void tokenizer_hash_components(Sha256 *hash, const json_t *definition);

/* Hashes the vocabulary, the added tokens, and the ids of the prefix, suffix and EOS tokens. */
void tokenizer_hash_tokens(Sha256 *hash, const Tokenizer *tokenizer);

/* Returns the digest of the model and the steps before it. The class's components count in place of the file's. */
Digest tokenizer_rules_digest(Pool *pool, const PipelineBuilder *builder, const json_t *definition);

/* Returns the digest of what the files define together with what the class changes. */
Digest tokenizer_encoding_digest(Pool *pool, const PipelineBuilder *builder, const Tokenizer *tokenizer);
