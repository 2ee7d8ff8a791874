/* A model's generation_config.json, with transformers' meaning, for every program that generates. A key that would
 * change a reply is obeyed or refused. */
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
    bool do_sample;          /* as it stands there; false makes the default temperature 0 */
    LogitsProcessors processors;
    StopString *stop_strings;
    int64_t stop_string_count;
    int64_t max_new_tokens, max_length;   /* or LENGTH_UNSET */
    int32_t decoder_start_token;          /* of a decoder whose prompt an encoder reads */
    const char *unsupported_sampling_key; /* a key that we cannot obey, but that greedy decoding does not need */
} GenerationConfig;

/* `override` is a JSON object's text, or NULL. The result lies in the session's pool. */
MUST_CHECK bool generation_config_read(const Inference *inference, const char *override, const GenerationConfig **read,
                                       Error *error);

/* Brings what a user asked for into the engine's form, and refuses it if the config then cannot be obeyed. */
MUST_CHECK bool generation_config_resolve_sampling(const GenerationConfig *config, SamplingParams *sampling,
                                                   Error *error);

/* The most tokens of a reply that follows `lead` tokens, where the user gave no length and the program's is `usual`. */
MUST_CHECK bool generation_config_max_tokens(const GenerationConfig *config, int64_t lead, int64_t usual,
                                             int64_t *max_tokens, Error *error);

bool generation_config_is_eos(const GenerationConfig *config, int32_t id);

/* Why a request has failed, beyond logits that are not finite: words to follow those, or none. */
const char *generation_config_failure_hint(const GenerationConfig *config);
