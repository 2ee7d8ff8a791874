/* Parses --logit-bias, and merges the sampling options with the model's defaults. */
#include "launch/generate/sampling_options.h"

#include <math.h>
#include <string.h>

#include "core/number.h"

enum { MAX_BIAS = 100 };

/* The syntax is ID+X or ID-X, as in llama.cpp. */
static bool bias_parse(Pool *pool, const char *text, int64_t vocab_size, LogitBias *bias, Error *error)
{
    size_t digits = strcspn(text, "+-");
    int64_t id = 0;
    double value = 0.0;
    bool ok = number_parse_integer(pool_strndup(pool, text, digits), &id) && id < vocab_size &&
              number_parse_real(text + digits, &value) && fabs(value) <= MAX_BIAS;
    if (!ok)
        return FAIL_INPUT(
            error, "--logit-bias takes an id from 0 to %lld, + or -, and a number up to %d, as in 42-1.5; not '%s'",
            (long long)vocab_size - 1, MAX_BIAS, text);
    *bias = (LogitBias){(int32_t)id, (float)value};
    return true;
}

/* Gives the model's values to the options that were left out. The temperature is the exception: it stays 0. */
static SamplingParams sampling_merge(const Session *session, SamplingParams given, const SamplingParams *model)
{
    given.processors = model->processors;
    if (!session_has_option(session, "--repeat-penalty"))
        given.repetition_penalty = model->repetition_penalty;
    if (!session_has_option(session, "--min-p"))
        given.min_p = model->min_p;
    if (!session_has_option(session, "--top-k"))
        given.top_k = model->top_k;
    if (!session_has_option(session, "--top-p"))
        given.top_p = model->top_p;
    return given;
}

static void greedy_decoding_notice(const Session *session, const SamplingParams *given, const GenerationConfig *config)
{
    bool has_temperature = session_has_option(session, "--temperature") || session_has_option(session, "--temp");
    if (given->top_k > 0 || given->min_p > 0.0 || (session_has_option(session, "--top-p") && given->top_p < 1.0))
        log_notice(session->log, "--top-k, --top-p and --min-p do nothing at temperature 0; add --temperature 0.8");
    else if (config->do_sample && !has_temperature)
        log_notice(session->log, "decoding greedily; --temperature %s samples as generation_config.json suggests",
                   number_format_real(config->sampling.temperature).text);
}

bool sampling_options_resolve(const Inference *inference, const GenerateSettings *settings,
                              const GenerationConfig *config, SamplingParams *sampling, Error *error)
{
    const Session *session = inference->session;
    *sampling = sampling_merge(session, settings->sampling, &config->sampling);
    LogitBias *biases = POOL_NEW(session->pool, LogitBias, settings->logit_bias.count);
    for (int i = 0; i < settings->logit_bias.count; i++)
        if (!bias_parse(session->pool, settings->logit_bias.items[i], inference->model.vocab_size, &biases[i], error))
            return false;
    sampling->logit_bias = biases;
    sampling->logit_bias_count = settings->logit_bias.count;
    if (sampling->temperature == 0.0)
        greedy_decoding_notice(session, &settings->sampling, config);
    return generation_config_resolve_sampling(config, sampling, error);
}
