#include "launch/serve/proofs/request.h"

#include "launch/serve/openai/json_body.h"
#include "launch/serve/proofs/callback_url.h"
#include "launch/serve/proofs/nonces.h"
#include "launch/serve/proofs/service.h"
#include "launch/serve/server.h"

enum { MAX_STRING_BYTES = 2048, MAX_NODE_COUNT = 1 << 20, MAX_K_DIM = 256 };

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

/* A round steps through its nonces by node_count, which therefore cannot be 0. */
static const Field round_fields[] = {
    {FIELD("node_count", FIELD_INTEGER, AT(node_count)), .min = 1, .max = MAX_NODE_COUNT},
    {FIELD("group_id", FIELD_INTEGER, AT(group_id)), .max = 1024},
    {FIELD("n_groups", FIELD_INTEGER, AT(n_groups)), .default_value = "1", .min = 1, .max = 1024},
    {0},
};

static const Field list_fields[] = {
    {.key = "nonces", .type = FIELD_NODE, .required = true},
    {FIELD("wait", FIELD_BOOLEAN, AT(wait))},
    {FIELD("debug", FIELD_BOOLEAN, AT(challenge.debug))},
    {FIELD("per_nonce_reflection", FIELD_BOOLEAN, AT(challenge.per_nonce_reflection))},
    {0},
};

/* The body's `params`. */
typedef struct {
    ProofScheme scheme;
    bool decode;
    int64_t seq_len, k_dim, max_tokens;
} SchemeParams;

#define PARAM(member) offsetof(SchemeParams, member)

static const Field scheme_fields[] = {
    {.key = "model", .type = FIELD_NODE, .required = true},
    {FIELD("seq_len", FIELD_INTEGER, PARAM(seq_len)), .required = true, .min = 1, .max = 0x1p30},
    {FIELD("k_dim", FIELD_INTEGER, PARAM(k_dim)), .default_value = "12", .min = 1, .max = MAX_K_DIM},
    {FIELD("scheme", FIELD_CHOICE, PARAM(scheme)), .choices = proof_scheme_names},
    {FIELD("decode", FIELD_BOOLEAN, PARAM(decode))},
    {FIELD("max_tokens", FIELD_INTEGER, PARAM(max_tokens)), .max = 0x1p30},
    {0},
};

/* The network's client says p_value_threshold, and its engine says fraud_threshold. */
static const Field stat_test_fields[] = {
    {FIELD("dist_threshold", FIELD_REAL, offsetof(StatTest, dist_threshold)), .max = 1e30},
    {FIELD("p_mismatch", FIELD_REAL, offsetof(StatTest, p_mismatch)), .max = 1},
    {FIELD("p_value_threshold", FIELD_REAL, offsetof(StatTest, fraud_threshold)), .max = 1},
    {FIELD("fraud_threshold", FIELD_REAL, offsetof(StatTest, fraud_threshold)), .max = 1},
    {FIELD("exact", FIELD_BOOLEAN, offsetof(StatTest, exact))},
    {0},
};

/* Does what json_body_fill does, and also obeys the table's `required` and its defaults. */
static bool object_fill(HttpRequest *request, const json_t *object, const Field *fields, void *target, Error *error)
{
    for (const Field *field = fields; field->key; field++) {
        if (field->required && !json_member(object, field->key))
            return FAIL_INPUT(error, "%s is required", field->key);
        field_set_default(field, target);
    }
    return json_body_fill(request, NULL, object, fields, target, error);
}

/* Unknown keys are rejected, since a misspelt one would quietly give other artifacts or a milder test. */
static bool section_fill(HttpRequest *request, json_t *body, const char *name, const Field *fields, void *target,
                         Error *error)
{
    json_t *section = json_member(body, name);
    if (section && !json_is_object(section))
        return FAIL_INPUT(error, "%s must be an object", name);
    StringList known = fields_keys(&request->pool, fields);
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (section, key, value)
        if (!string_list_contains(known, key))
            return FAIL_INPUT(error, "%s has the unknown key '%.200s'", name, key);
    if (object_fill(request, section, fields, target, error))
        return true;
    error_prefix(error, "%s.", name);
    return false;
}

static bool string_parse(Pool *pool, const json_t *object, const char *key, const char **string, Error *error)
{
    const json_t *value = json_member(object, key);
    Text text = json_string_text(value);
    if (!json_is_string(value) || text.size > MAX_STRING_BYTES || (int64_t)strlen(text.bytes) < text.size)
        return FAIL_INPUT(error, "%s must be a string of at most %d bytes, none of them NUL", key, MAX_STRING_BYTES);
    *string = text_copy(pool, text).bytes;
    return true;
}

static bool model_check(HttpRequest *request, const json_t *section, Error *error)
{
    const char *served = request->server->inference.name;
    const char *requested = NULL;
    if (!string_parse(&request->pool, section, "model", &requested, error))
        return false;
    if (strcmp(requested, served) == 0)
        return true;
    json_t *detail = json_pack("{s:s,s:{s:s},s:{s:o}}", "error", "params mismatch", "requested", "model", requested,
                               "deployed", "model", json_string_lossy(served));
    request->error_body = json_own(&request->pool, json_pack("{s:o}", "detail", detail));
    return FAIL_REQUEST(request, MHD_HTTP_CONFLICT, error, "params mismatch");
}

/* Fills the challenge from `params`, and checks that the served model can meet it. */
static bool challenge_parse(HttpRequest *request, json_t *body, ProofChallenge *challenge, Error *error)
{
    const Server *server = request->server;
    SchemeParams given = {0};
    if (!section_fill(request, body, "params", scheme_fields, &given, error) ||
        !model_check(request, json_member(body, "params"), error))
        return false;
    bool is_decode = given.decode || given.scheme == SCHEME_DECODE;
    challenge->model = &server->proofs->model;
    challenge->scheme = is_decode ? SCHEME_DECODE : SCHEME_PREFILL;
    challenge->seq_len = given.seq_len;
    challenge->k_dim = given.k_dim;
    challenge->max_tokens = is_decode ? given.max_tokens : 0;

    long long picked = is_decode ? CODEBOOK_WIDTH : given.k_dim;
    long long hidden_size = challenge->model->hidden_size;
    if (picked > hidden_size)
        return FAIL_INPUT(error, "%s picks %lld values of the hidden state, and this model's has only %lld",
                          is_decode ? "the decode scheme" : "params.k_dim", picked, hidden_size);
    long long length = challenge->seq_len + challenge->max_tokens;
    if (length > server->max_model_len)
        return FAIL_INPUT(error, "params ask for %lld positions, and this server's context has %lld", length,
                          (long long)server->max_model_len);
    return inference_check_length(&server->inference, "a proof", length, error);
}

/* An empty `url` counts as none. */
static bool callback_url_parse(HttpRequest *request, const json_t *body, ProofRequest *params, Error *error)
{
    StringList prefixes = request->server->proofs->settings.callback_prefixes;
    const char *url = "";
    if (json_member(body, "url") && !string_parse(&request->pool, body, "url", &url, error))
        return false;
    if (url[0] && !callback_url_check(&params->pool, prefixes, url, &params->callback_url, error)) {
        request->error_status = MHD_HTTP_BAD_REQUEST;
        return false;
    }
    return true;
}

static bool sets_any_field(const json_t *object, const Field *fields)
{
    for (const Field *field = fields; field->key; field++)
        if (json_member(object, field->key))
            return true;
    return false;
}

static bool stat_test_parse(HttpRequest *request, json_t *body, ProofRequest *params, Error *error)
{
    StatTest *test = &params->stat_test;
    *test = (StatTest){
        .dist_threshold = params->challenge.scheme == SCHEME_DECODE ? 0.025 : 0.02,
        .p_mismatch = 0.001,
        .fraud_threshold = 0.01,
    };
    if (!section_fill(request, body, "stat_test", stat_test_fields, test, error))
        return false;
    const json_t *section = json_member(body, "stat_test");
    const json_t *fraud = json_member(section, "fraud_threshold");
    const json_t *p_value = json_member(section, "p_value_threshold");
    if (fraud && p_value && json_number_value(fraud) != json_number_value(p_value))
        return FAIL_INPUT(error, "stat_test's fraud_threshold and p_value_threshold differ; they are one limit");
    /* Unless the request chooses a test, two nodes in exact numerics must agree on every bit. */
    if (!sets_any_field(section, stat_test_fields))
        test->exact = params->is_exact && params->prover_is_exact;
    if (test->exact && !params->is_exact)
        return FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error,
                            "stat_test.exact needs a validator with --numerics exact");
    return true;
}

bool proof_request_parse(HttpRequest *request, json_t *body, ProofRequest *params, Error *error)
{
    ProofChallenge *challenge = &params->challenge;
    params->is_exact = request->server->inference.placement.numerics.choice == NUMERICS_EXACT;
    if (!object_fill(request, body, common_fields, params, error) ||
        !object_fill(request, body, params->is_round ? round_fields : list_fields, params, error) ||
        !string_parse(&params->pool, body, "block_hash", &challenge->block_hash, error) ||
        !string_parse(&params->pool, body, "public_key", &challenge->public_key, error) ||
        !challenge_parse(request, body, challenge, error) || !callback_url_parse(request, body, params, error))
        return false;
    if (params->is_round)
        return true;
    return proof_nonces_parse(request, body, params, error) && stat_test_parse(request, body, params, error);
}
