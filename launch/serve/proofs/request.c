#include "launch/serve/proofs/request.h"

#include "core/config/json.h"
#include "launch/serve/openai/json_body.h"
#include "launch/serve/proofs/callback_url.h"
#include "launch/serve/proofs/nonces.h"
#include "launch/serve/server.h"

enum { MAX_TEXT_BYTES = 2048, MAX_NODE_COUNT = 1 << 20, MAX_K_DIM = 256 };

#define AT(member) offsetof(ProofRequest, member)

static const Field common_fields[] = {
    {.key = "block_hash", .type = FIELD_NODE, .required = true},
    {.key = "public_key", .type = FIELD_NODE, .required = true},
    {.key = "params", .type = FIELD_NODE, .required = true},
    {FIELD("block_height", FIELD_INTEGER, AT(block_height)), .required = true, .max = 0x1p62},
    {FIELD("node_id", FIELD_INTEGER, AT(node_id)), .required = true, .max = 0x1p31},
    {FIELD("node_count", FIELD_INTEGER, AT(node_count)), .required = true, .max = MAX_NODE_COUNT},
    {FIELD("batch_size", FIELD_INTEGER, AT(batch_size)), .default_value = "32", .max = 0x1p31},
    {FIELD("poc_stronger_rng", FIELD_BOOLEAN, AT(challenge.stronger_rng))},
    {0},
};

static const Field round_fields[] = {
    {FIELD("node_count", FIELD_INTEGER, AT(node_count)), .min = 1, .max = MAX_NODE_COUNT},
    {FIELD("group_id", FIELD_INTEGER, AT(group_id)), .max = 1024},
    {FIELD("n_groups", FIELD_INTEGER, AT(n_groups)), .default_value = "1", .min = 1, .max = 1024},
    {0},
};

static const Field list_fields[] = {
    {.key = "nonces", .type = FIELD_NODE, .required = true},
    {FIELD("wait", FIELD_BOOLEAN, AT(waits))},
    {FIELD("debug", FIELD_BOOLEAN, AT(challenge.debug))},
    {FIELD("per_nonce_reflection", FIELD_BOOLEAN, AT(challenge.per_nonce_reflection))},
    {0},
};

typedef struct {
    ProofScheme scheme;
    bool decode;
    int64_t seq_len, k_dim, max_tokens;
} Params;

static const Field params_fields[] = {
    {.key = "model", .type = FIELD_NODE, .required = true},
    {FIELD("seq_len", FIELD_INTEGER, offsetof(Params, seq_len)), .required = true, .min = 1, .max = 0x1p30},
    {FIELD("k_dim", FIELD_INTEGER, offsetof(Params, k_dim)), .default_value = "12", .min = 1, .max = MAX_K_DIM},
    {FIELD("scheme", FIELD_CHOICE, offsetof(Params, scheme)), .choices = proof_scheme_names},
    {FIELD("decode", FIELD_BOOLEAN, offsetof(Params, decode))},
    {FIELD("max_tokens", FIELD_INTEGER, offsetof(Params, max_tokens)), .max = 0x1p30},
    {0},
};

/* The network's client says p_value_threshold, and its engine fraud_threshold. */
static const Field test_fields[] = {
    {FIELD("dist_threshold", FIELD_REAL, offsetof(StatTest, dist_threshold)), .max = 1e30},
    {FIELD("p_mismatch", FIELD_REAL, offsetof(StatTest, p_mismatch)), .max = 1},
    {FIELD("p_value_threshold", FIELD_REAL, offsetof(StatTest, fraud_threshold)), .max = 1},
    {FIELD("fraud_threshold", FIELD_REAL, offsetof(StatTest, fraud_threshold)), .max = 1},
    {FIELD("exact", FIELD_BOOLEAN, offsetof(StatTest, exact))},
    {0},
};

static bool object_fill(HttpRequest *request, const json_t *object, const Field *fields, void *target, Error *error)
{
    for (const Field *field = fields; field->key; field++) {
        if (field->required && !json_member(object, field->key))
            return FAIL_INPUT(error, "%s is required", field->key);
        field_set_default(field, target);
    }
    return json_body_fill(request, NULL, object, fields, target, error);
}

/* A misspelt key would quietly give other artifacts, or a milder test. */
static bool section_fill(HttpRequest *request, json_t *body, const char *name, const Field *fields, void *target,
                         Error *error)
{
    json_t *section = json_member(body, name);
    const char *key = NULL;
    const json_t *value = NULL;
    if (section && !json_is_object(section))
        return FAIL_INPUT(error, "%s must be an object", name);
    json_object_foreach (section, key, value) {
        const Field *field = fields;
        while (field->key && strcmp(field->key, key) != 0)
            field++;
        if (!field->key)
            return FAIL_INPUT(error, "%s has the unknown key '%.200s'", name, key);
    }
    if (object_fill(request, section, fields, target, error))
        return true;
    error_prefix(error, "%s.", name);
    return false;
}

static bool string_read(Pool *pool, const json_t *object, const char *key, const char **string, Error *error)
{
    const json_t *value = json_member(object, key);
    Text text = json_string_text(value);
    if (!json_is_string(value) || text.size > MAX_TEXT_BYTES || (int64_t)strlen(text.bytes) < text.size)
        return FAIL_INPUT(error, "%s must be a string of at most %d bytes, none of them NUL", key, MAX_TEXT_BYTES);
    *string = text_copy(pool, text).bytes;
    return true;
}

static bool model_check(HttpRequest *request, const json_t *params, Error *error)
{
    const char *served = request->server->inference.name;
    const char *asked = NULL;
    if (!string_read(&request->pool, params, "model", &asked, error))
        return false;
    if (strcmp(asked, served) == 0)
        return true;
    request->error_body = json_own(&request->pool, json_pack("{s:{s:s,s:{s:s},s:{s:o}}}", "detail", "error",
                                                             "params mismatch", "requested", "model", asked, "deployed",
                                                             "model", json_string_lossy(served)));
    return FAIL_REQUEST(request, 409, error, "params mismatch");
}

static bool params_read(HttpRequest *request, json_t *body, ProofChallenge *challenge, Error *error)
{
    const Server *server = request->server;
    Params params = {0};
    if (!section_fill(request, body, "params", params_fields, &params, error) ||
        !model_check(request, json_member(body, "params"), error))
        return false;
    bool decodes = params.decode || params.scheme == SCHEME_DECODE;
    challenge->model = &server->proofs->prover;
    challenge->scheme = decodes ? SCHEME_DECODE : SCHEME_PREFILL;
    challenge->seq_len = params.seq_len;
    challenge->k_dim = params.k_dim;
    challenge->max_tokens = decodes ? params.max_tokens : 0;
    long long length = challenge->seq_len + challenge->max_tokens;
    long long picked = decodes ? CODEBOOK_WIDTH : params.k_dim;
    if (picked > challenge->model->hidden_size)
        return FAIL_INPUT(error, "%s picks %lld values of the hidden state, and this model's has only %lld",
                          decodes ? "the decode scheme" : "params.k_dim", picked,
                          (long long)challenge->model->hidden_size);
    if (length > server->max_model_len)
        return FAIL_INPUT(error, "params ask for %lld positions, and this server's context has %lld", length,
                          (long long)server->max_model_len);
    return inference_check_length(&server->inference, "a proof", length, error);
}

static bool url_read(HttpRequest *request, const json_t *body, ProofRequest *commission, Error *error)
{
    const char *url = "";
    if (json_member(body, "url") && !string_read(&request->pool, body, "url", &url, error))
        return false;
    if (!url[0] || callback_url_check(&commission->pool, request->server->proofs->settings.callback_prefixes, url,
                                      &commission->callback_url, error))
        return true;
    request->error_status = MHD_HTTP_BAD_REQUEST;
    return false;
}

static bool test_read(HttpRequest *request, json_t *body, ProofRequest *commission, Error *error)
{
    const json_t *test = json_member(body, "stat_test");
    const json_t *limits[] = {json_member(test, "fraud_threshold"), json_member(test, "p_value_threshold")};
    commission->test = (StatTest){commission->challenge.scheme == SCHEME_DECODE ? 0.025 : 0.02, 0.001, 0.01};
    if (!section_fill(request, body, "stat_test", test_fields, &commission->test, error))
        return false;
    if (limits[0] && limits[1] && json_number_value(limits[0]) != json_number_value(limits[1]))
        return FAIL_INPUT(error, "stat_test's fraud_threshold and p_value_threshold differ; they are one limit");
    /* Unless the request chooses a test, two exact nodes owe each other every bit. */
    bool is_chosen = false;
    for (const Field *field = test_fields; field->key; field++)
        is_chosen |= json_member(test, field->key) != NULL;
    commission->test.exact |= !is_chosen && commission->is_exact && commission->prover_is_exact;
    return !commission->test.exact || commission->is_exact ||
           FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error,
                        "stat_test.exact needs a validator with --numerics exact");
}

bool proof_request_parse(HttpRequest *request, json_t *body, ProofRequest *commission, Error *error)
{
    ProofChallenge *challenge = &commission->challenge;
    commission->is_exact = request->server->inference.placement.numerics.choice == NUMERICS_EXACT;
    return object_fill(request, body, common_fields, commission, error) &&
           object_fill(request, body, commission->is_round ? round_fields : list_fields, commission, error) &&
           string_read(&commission->pool, body, "block_hash", &challenge->block_hash, error) &&
           string_read(&commission->pool, body, "public_key", &challenge->public_key, error) &&
           params_read(request, body, challenge, error) && url_read(request, body, commission, error) &&
           (commission->is_round ||
            (proof_nonces_parse(request, body, commission, error) && test_read(request, body, commission, error)));
}
