#include "launch/generate/sampler.h"

#include <math.h>
#include <string.h>

#include "core/number.h"

enum { MOST_BIAS = 100 };

/* ID+X or ID-X, as llama.cpp has it. */
static bool bias_parse(Pool *pool, const char *text, int64_t vocabulary, LogitBias *bias, Error *error)
{
    size_t digits = strcspn(text, "+-");
    int64_t id = 0;
    double added = 0.0;
    bool ok = number_parse_integer(pool_text(pool, text, digits), &id) && id < vocabulary &&
              number_parse_real(text + digits, &added) && fabs(added) <= MOST_BIAS;
    if (!ok)
        return FAIL_INPUT(
            error, "--logit-bias takes an id from 0 to %lld, + or -, and a number up to %d, as in 42-1.5; not '%s'",
            (long long)vocabulary - 1, MOST_BIAS, text);
    *bias = (LogitBias){(int32_t)id, (float)added};
    return true;
}

/* Gives the model's values to the options that were left out. The temperature is the exception: it stays 0. */
static Sampling sampling_merge(const Session *session, Sampling given, const Sampling *model)
{
    given.processors = model->processors;
    if (!session_was_given(session, "--repeat-penalty"))
        given.repetition_penalty = model->repetition_penalty;
    if (!session_was_given(session, "--min-p"))
        given.min_p = model->min_p;
    if (!session_was_given(session, "--top-k"))
        given.top_k = model->top_k;
    if (!session_was_given(session, "--top-p"))
        given.top_p = model->top_p;
    return given;
}

static void greedy_explain(const Session *session, const Sampling *given, const GenerationConfig *config)
{
    bool chosen = session_was_given(session, "--temperature") || session_was_given(session, "--temp");
    if (given->top_k > 0 || given->min_p > 0.0 || (session_was_given(session, "--top-p") && given->top_p < 1.0))
        log_notice(session->log, "--top-k, --top-p and --min-p do nothing at temperature 0; add --temperature 0.8");
    else if (config->do_sample && !chosen)
        log_notice(session->log, "decoding greedily; --temperature %s samples as generation_config.json suggests",
                   number_as_real(config->sampling.temperature).text);
}

bool sampler_settle(const Inference *inference, const GenerateSettings *settings, const GenerationConfig *config,
                    Sampling *sampling, Error *error)
{
    const Session *session = inference->session;
    *sampling = sampling_merge(session, settings->sampling, &config->sampling);
    LogitBias *biases = POOL_NEW(session->pool, LogitBias, settings->biases.count);
    for (int i = 0; i < settings->biases.count; i++)
        if (!bias_parse(session->pool, settings->biases.items[i], inference->model.vocabulary, &biases[i], error))
            return false;
    sampling->biases = biases;
    sampling->bias_count = settings->biases.count;
    if (sampling->temperature == 0.0)
        greedy_explain(session, &settings->sampling, config);
    return generation_settle_sampling(config, sampling, error);
}
