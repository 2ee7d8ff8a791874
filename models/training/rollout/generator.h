/* The generator is the serving engine on a trainer's own weights. It draws GRPO's samples, and the replies to
 * `eval.prompts`. In exact numerics a completion depends only on the weights, its prompt and its seed, and its
 * log-probabilities have the bits that training computes for the same tokens. */
#pragma once

#include <jansson.h>

#include "models/inference/engine/request.h"
#include "models/training/step/train_state.h"

/* What the engine is sized for, on each data- and context-parallel rank. In exact numerics this decides its speed and
 * memory, but no result. It is all zero where nothing is generated. */
typedef struct {
    int64_t max_length;    /* of a prompt and its completion together */
    int64_t max_tokens;    /* of a completion */
    int64_t group_size;    /* the samples that share a prompt */
    int64_t max_sequences; /* that run at once; further ones wait */
} GeneratorConfig;

/* Returns how many samples of so many groups the busiest rank gets. */
int64_t generator_rank_sequences(MeshShape mesh, int64_t groups, int64_t group_size);

/* Returns the slots of the KV cache that the longest sequences can fill. A group holds its prompt's blocks once. */
int64_t generator_kv_cache_tokens(GeneratorConfig config);

typedef struct {
    int64_t workspace_bytes; /* the KV cache and the activations */
    int64_t own_bytes;       /* the rest; host memory counts only on a CPU */
} GeneratorSize;

GeneratorSize generator_measure(const Placement *placement, const Backend *backend, GeneratorConfig config);

typedef struct Generator Generator;

/* Collective. The generator borrows the state's weights, and during generator_run the workspace, if that is large
 * enough. Of `generation_config` it takes the EOS tokens, and nothing else. Free the pool on every rank at once. */
MUST_CHECK bool generator_open(Pool *pool, TrainState *state, GeneratorConfig config, Arena workspace,
                               const json_t *generation_config, Generator **generator, Error *error);

typedef struct {
    /* [prompt_count]. Each has a token at least, and leaves room for `max_tokens` within `max_length`. */
    const Tokens *prompts;
    int64_t prompt_count;
    int64_t group_size;    /* the samples of each prompt */
    const uint64_t *seeds; /* [prompt_count, group_size]; greedy decoding needs none */
    int64_t max_tokens;
    double temperature; /* the LM head divides its logits by it; 0 is greedy decoding */
} GeneratorInput;

typedef struct {
    Tokens tokens;         /* without the prompt */
    const float *logprobs; /* [tokens], at the temperature */
    /* FINISH_STOP: the last token is an EOS token. FINISH_LENGTH: it has `max_tokens`. FINISH_ERROR: the logits for the
     * next token were not finite, so it may have no token at all. */
    FinishReason finish_reason;
} GeneratedCompletion;

/* Collective, with the same input on every rank. Generates from the weights as they are now, and gives every rank all
 * the completions, [prompt_count, group_size]. */
const GeneratedCompletion *generator_run(Pool *pool, Generator *generator, GeneratorInput input);
