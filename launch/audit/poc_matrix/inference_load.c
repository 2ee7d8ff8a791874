#include "launch/audit/poc_matrix/inference_load.h"

enum {
    SHORTEST_PROMPT = 3,
    PROMPT_LENGTH_STEP = 9,
    PROBE_MAX_TOKENS = 8,
    MAX_TOKEN_ID = 31, /* so that any vocabulary has the ids */
};

static bool probe_send(Pool *pool, const ProofNode *node, int probe, json_t **choices, Error *error)
{
    json_t *prompt = json_array();
    for (int i = 0; i < SHORTEST_PROMPT + PROMPT_LENGTH_STEP * probe; i++)
        json_array_append_new(prompt, json_integer(1 + (7 * i + probe) % MAX_TOKEN_ID));
    int temperature = probe % 2;
    json_t *body = json_pack("{s:o,s:i,s:i,s:i,s:i,s:b}", "prompt", prompt, "max_tokens", PROBE_MAX_TOKENS,
                             "temperature", temperature, "seed", probe, "logprobs", 1, "ignore_eos", true);
    json_t *response = NULL;
    bool ok = node_request(pool, node, "/v1/completions", body, &response, error);
    *choices = json_object_get(response, "choices");
    return ok;
}

bool probe_results_fetch(Pool *pool, const ProofNode *node, ProbeResults *results, Error *error)
{
    for (int probe = 0; probe < PROBE_COUNT; probe++)
        if (!probe_send(pool, node, probe, &results->choices[probe], error))
            return false;
    return true;
}

bool probe_results_equal(const ProbeResults *a, const ProbeResults *b)
{
    for (int probe = 0; probe < PROBE_COUNT; probe++)
        if (!json_equal(a->choices[probe], b->choices[probe]))
            return false;
    return true;
}

static bool probe_check(Pool *pool, const InferenceLoad *load, int probe, Error *error)
{
    json_t *choices = NULL;
    if (!probe_send(pool, load->node, probe, &choices, error))
        return false;
    if (!json_equal(choices, load->expected->choices[probe]))
        return FAIL_RUN(error, "an answer differs from the idle server's");
    return true;
}

static void *load_run(void *context)
{
    InferenceLoad *load = context;
    while (!load->stopping && !load->failed) {
        Pool pool = {0};
        if (probe_check(&pool, load, (int)(load->responses % PROBE_COUNT), &load->error))
            load->responses++;
        else
            load->failed = true;
        pool_free(&pool);
    }
    return NULL;
}

void inference_load_set(InferenceLoad *load, bool running)
{
    load->stopping = !running;
    if (running && !load->is_running)
        ASSERT(pthread_create(&load->thread, NULL, load_run, load) == 0);
    if (!running && load->is_running)
        pthread_join(load->thread, NULL);
    load->is_running = running;
}
