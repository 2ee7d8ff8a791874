#include "launch/generate/sampler.h"

#include <float.h>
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

bool sampler_settle(const Session *session, const GenerateSettings *settings, int64_t vocabulary, Sampling *sampling,
                    Error *error)
{
    *sampling = settings->sampling;
    LogitBias *biases = POOL_NEW(session->pool, LogitBias, settings->biases.count);
    for (int i = 0; i < settings->biases.count; i++)
        if (!bias_parse(session->pool, settings->biases.items[i], vocabulary, &biases[i], error))
            return false;
    sampling->biases = biases;
    sampling->bias_count = settings->biases.count;
    /* To the engine, 0 turns either off. */
    sampling->top_k = max_i64(0, sampling->top_k);
    sampling->top_p = fmax(DBL_MIN, sampling->top_p);
    if (sampling->temperature == 0.0 && (sampling->top_k || sampling->top_p < 1.0 || sampling->min_p > 0.0))
        log_notice(session->log, "--top-k, --top-p and --min-p do nothing at temperature 0; add --temperature 0.8");
    return true;
}
