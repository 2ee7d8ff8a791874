#include "launch/audit/poc_matrix/inference_load.h"

static bool probe_ask(Pool *pool, const ProofNode *member, int probe, json_t **choices, Error *error)
{
    json_t *prompt = json_array();
    json_t *reply = NULL;
    for (int i = 0; i < 3 + 9 * probe; i++)
        json_array_append_new(prompt, json_integer(1 + (7 * i + probe) % 31));
    bool ok = node_request(pool, member, "/v1/completions",
                           json_pack("{s:o,s:i,s:i,s:i,s:i,s:b}", "prompt", prompt, "max_tokens", 8, "temperature",
                                     probe % 2, "seed", probe, "logprobs", 1, "ignore_eos", true),
                           &reply, error);
    *choices = json_object_get(reply, "choices");
    return ok;
}

bool probe_results_fetch(Pool *pool, const ProofNode *member, ProbeResults *answers, Error *error)
{
    bool ok = true;
    for (int probe = 0; ok && probe < PROBE_COUNT; probe++)
        ok = probe_ask(pool, member, probe, &answers->choices[probe], error);
    return ok;
}

bool probe_results_equal(const ProbeResults *a, const ProbeResults *b)
{
    bool equal = true;
    for (int probe = 0; probe < PROBE_COUNT; probe++)
        equal &= json_equal(a->choices[probe], b->choices[probe]) != 0;
    return equal;
}

static void *talker_run(void *context)
{
    InferenceLoad *talker = context;
    while (!talker->stopping && !talker->failed) {
        Pool pool = {0};
        int probe = (int)(talker->answers % PROBE_COUNT);
        json_t *choices = NULL;
        bool ok = probe_ask(&pool, talker->member, probe, &choices, &talker->error) &&
                  (json_equal(choices, talker->expected->choices[probe]) ||
                   FAIL_RUN(&talker->error, "an answer differs from the idle server's"));
        pool_free(&pool);
        talker->answers += ok;
        talker->failed = !ok;
    }
    return NULL;
}

void inference_load_set(InferenceLoad *talker, bool talks)
{
    talker->stopping = !talks;
    if (talks && !talker->talks)
        ASSERT(pthread_create(&talker->thread, NULL, talker_run, talker) == 0);
    if (!talks && talker->talks)
        pthread_join(talker->thread, NULL);
    talker->talks = talks;
}
