/* A model's generation_config.json, with transformers' meaning, for every program that generates. A key that would
 * change the output is obeyed or refused. */
#pragma once

#include "launch/common/inference/inference.h"
#include "launch/common/text/stop_string.h"

/* The row of an option table, for settings with a member `generation_override`. */
#define GENERATION_CONFIG_OPTION(Settings)                                                            \
    {                                                                                                 \
        FIELD("--override-generation-config", FIELD_STRING, offsetof(Settings, generation_override)), \
            .metavar = "JSON", .help = "keys that replace the model's own; a null removes the key"    \
    }

enum { LENGTH_UNSET = -1 };

typedef struct {
    SamplingParams sampling; /* the defaults, with the processors below */
    bool do_sample;          /* as in the file, where false makes the default temperature 0 */
    LogitsProcessors processors;
    StopString *stop_strings;
    int64_t stop_string_count;
    int64_t max_new_tokens, max_length;   /* or LENGTH_UNSET */
    int32_t decoder_start_token;          /* for an encoder-decoder model */
    const char *unsupported_sampling_key; /* a key that cannot be obeyed, but that greedy decoding ignores */
} GenerationConfig;

/* Reads and checks the model's config. `override` is the text of a JSON object whose keys replace the model's, or NULL.
 * The result lies in the session's pool. */
MUST_CHECK bool generation_config_read(const Inference *inference, const char *override, const GenerationConfig **read,
                                       Error *error);

/* Converts a user's top_k and top_p to the engine's conventions. It refuses to sample if the config has a sampling key
 * that is not supported. */
MUST_CHECK bool generation_config_resolve_sampling(const GenerationConfig *config, SamplingParams *sampling,
                                                   Error *error);

/* Sets `*max_tokens` for a request that gave none: from max_new_tokens, or else the program's default within
 * max_length. It fails if the prompt has reached max_length. */
MUST_CHECK bool generation_config_max_tokens(const GenerationConfig *config, int64_t prompt_length,
                                             int64_t default_max_tokens, int64_t *max_tokens, Error *error);

bool generation_config_is_eos(const GenerationConfig *config, int32_t id);

/* Returns words to append to "the logits are not finite" if the config gives FINISH_ERROR another cause; or "". */
const char *generation_config_failure_hint(const GenerationConfig *config);
