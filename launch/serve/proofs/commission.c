#include "launch/serve/proofs/commission.h"

#include "core/json.h"
#include "launch/serve/body.h"
#include "launch/serve/proofs/addresses.h"
#include "launch/serve/proofs/items.h"
#include "launch/serve/server.h"

enum { MOST_TEXT_BYTES = 2048, MOST_NODE_COUNT = 1 << 20, MOST_K_DIM = 256 };

#define AT(member) offsetof(Commission, member)

static const Field common_fields[] = {
    {"block_hash", FIELD_NODE, .required = true},
    {"public_key", FIELD_NODE, .required = true},
    {"params", FIELD_NODE, .required = true},
    {"block_height", FIELD_INTEGER, AT(block_height), .required = true, .most = 0x1p62},
    {"node_id", FIELD_INTEGER, AT(node_id), .required = true, .most = 0x1p31},
    {"node_count", FIELD_INTEGER, AT(node_count), .required = true, .most = MOST_NODE_COUNT},
    {"batch_size", FIELD_INTEGER, AT(batch_size), .fallback = "32", .most = 0x1p31},
    {"poc_stronger_rng", FIELD_BOOLEAN, AT(challenge.stronger_rng)},
    {0},
};

static const Field round_fields[] = {
    {"node_count", FIELD_INTEGER, AT(node_count), .least = 1, .most = MOST_NODE_COUNT},
    {"group_id", FIELD_INTEGER, AT(group_id), .most = 1024},
    {"n_groups", FIELD_INTEGER, AT(n_groups), .fallback = "1", .least = 1, .most = 1024},
    {0},
};

static const Field list_fields[] = {
    {"nonces", FIELD_NODE, .required = true},
    {"wait", FIELD_BOOLEAN, AT(waits)},
    {"debug", FIELD_BOOLEAN, AT(challenge.debug)},
    {"per_nonce_reflection", FIELD_BOOLEAN, AT(challenge.per_nonce_reflection)},
    {0},
};

typedef struct {
    Scheme scheme;
    bool decode;
    int64_t seq_len, k_dim, max_tokens;
} Params;

static const Field params_fields[] = {
    {"model", FIELD_NODE, .required = true},
    {"seq_len", FIELD_INTEGER, offsetof(Params, seq_len), .required = true, .least = 1, .most = 0x1p30},
    {"k_dim", FIELD_INTEGER, offsetof(Params, k_dim), .fallback = "12", .least = 1, .most = MOST_K_DIM},
    {"scheme", FIELD_CHOICE, offsetof(Params, scheme), .choices = scheme_names},
    {"decode", FIELD_BOOLEAN, offsetof(Params, decode)},
    {"max_tokens", FIELD_INTEGER, offsetof(Params, max_tokens), .most = 0x1p30},
    {0},
};

/* The network's client says p_value_threshold, and its engine fraud_threshold. */
static const Field test_fields[] = {
    {"dist_threshold", FIELD_REAL, offsetof(StatTest, dist_threshold), .most = 1e30},
    {"p_mismatch", FIELD_REAL, offsetof(StatTest, p_mismatch), .most = 1},
    {"p_value_threshold", FIELD_REAL, offsetof(StatTest, fraud_threshold), .most = 1},
    {"fraud_threshold", FIELD_REAL, offsetof(StatTest, fraud_threshold), .most = 1},
    {"exact", FIELD_BOOLEAN, offsetof(StatTest, exact)},
    {0},
};

static bool object_fill(Call *call, const json_t *object, const Field *fields, void *target, Error *error)
{
    for (const Field *field = fields; field->key; field++) {
        if (field->required && !member_get(object, field->key))
            return FAIL_INPUT(error, "%s is required", field->key);
        field_default(field, target);
    }
    return body_fill(call, NULL, object, fields, target, error);
}

/* A misspelt key would quietly give other artifacts, or a milder test. */
static bool section_fill(Call *call, json_t *body, const char *name, const Field *fields, void *target, Error *error)
{
    json_t *section = member_get(body, name);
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
    if (object_fill(call, section, fields, target, error))
        return true;
    error_prefix(error, "%s.", name);
    return false;
}

static bool string_read(Pool *pool, const json_t *object, const char *key, const char **string, Error *error)
{
    const json_t *value = member_get(object, key);
    Text text = string_text(value);
    if (!json_is_string(value) || text.size > MOST_TEXT_BYTES || (int64_t)strlen(text.bytes) < text.size)
        return FAIL_INPUT(error, "%s must be a string of at most %d bytes, none of them NUL", key, MOST_TEXT_BYTES);
    *string = text_copy(pool, text).bytes;
    return true;
}

static bool model_check(Call *call, const json_t *params, Error *error)
{
    const char *served = call->server->inference.name;
    const char *asked = NULL;
    if (!string_read(&call->pool, params, "model", &asked, error))
        return false;
    if (strcmp(asked, served) == 0)
        return true;
    call->refusal_body =
        json_own(&call->pool, json_pack("{s:{s:s,s:{s:s},s:{s:o}}}", "detail", "error", "params mismatch", "requested",
                                        "model", asked, "deployed", "model", json_text(served)));
    return FAIL_CALL(call, 409, error, "params mismatch");
}

static bool params_read(Call *call, json_t *body, Challenge *challenge, Error *error)
{
    const Server *server = call->server;
    Params params = {0};
    if (!section_fill(call, body, "params", params_fields, &params, error) ||
        !model_check(call, member_get(body, "params"), error))
        return false;
    bool decodes = params.decode || params.scheme == SCHEME_DECODE;
    challenge->prover = &server->proving->prover;
    challenge->scheme = decodes ? SCHEME_DECODE : SCHEME_PREFILL;
    challenge->seq_len = params.seq_len;
    challenge->k_dim = params.k_dim;
    challenge->max_tokens = decodes ? params.max_tokens : 0;
    long long length = challenge->seq_len + challenge->max_tokens;
    long long picked = decodes ? CODEBOOK_WIDTH : params.k_dim;
    if (picked > challenge->prover->width)
        return FAIL_INPUT(error, "%s picks %lld values of the hidden state, and this model's has only %lld",
                          decodes ? "the decode scheme" : "params.k_dim", picked, (long long)challenge->prover->width);
    if (length > server->context)
        return FAIL_INPUT(error, "params ask for %lld positions, and this server's context has %lld", length,
                          (long long)server->context);
    return inference_check_length(&server->inference, "a proof", length, error);
}

static bool url_read(Call *call, const json_t *body, Commission *commission, Error *error)
{
    const char *url = "";
    if (member_get(body, "url") && !string_read(&call->pool, body, "url", &url, error))
        return false;
    if (!url[0] ||
        address_allow(&commission->pool, call->server->proving->settings.callbacks, url, &commission->url, error))
        return true;
    call->refusal = MHD_HTTP_BAD_REQUEST;
    return false;
}

static bool test_read(Call *call, json_t *body, Commission *commission, Error *error)
{
    const json_t *test = member_get(body, "stat_test");
    const json_t *limits[] = {member_get(test, "fraud_threshold"), member_get(test, "p_value_threshold")};
    commission->test = (StatTest){commission->challenge.scheme == SCHEME_DECODE ? 0.025 : 0.02, 0.001, 0.01};
    if (!section_fill(call, body, "stat_test", test_fields, &commission->test, error))
        return false;
    if (limits[0] && limits[1] && json_number_value(limits[0]) != json_number_value(limits[1]))
        return FAIL_INPUT(error, "stat_test's fraud_threshold and p_value_threshold differ; they are one limit");
    /* Unless the request chooses a test, two exact nodes owe each other every bit. */
    bool is_chosen = false;
    for (const Field *field = test_fields; field->key; field++)
        is_chosen |= member_get(test, field->key) != NULL;
    commission->test.exact |= !is_chosen && commission->is_exact && commission->prover_is_exact;
    return !commission->test.exact || commission->is_exact ||
           FAIL_CALL(call, MHD_HTTP_BAD_REQUEST, error, "stat_test.exact needs a validator with --numerics exact");
}

bool commission_read(Call *call, json_t *body, Commission *commission, Error *error)
{
    Challenge *challenge = &commission->challenge;
    commission->is_exact = call->server->inference.place.numerics.choice == NUMERICS_EXACT;
    return object_fill(call, body, common_fields, commission, error) &&
           object_fill(call, body, commission->is_round ? round_fields : list_fields, commission, error) &&
           string_read(&commission->pool, body, "block_hash", &challenge->block_hash, error) &&
           string_read(&commission->pool, body, "public_key", &challenge->public_key, error) &&
           params_read(call, body, challenge, error) && url_read(call, body, commission, error) &&
           (commission->is_round ||
            (items_read(call, body, commission, error) && test_read(call, body, commission, error)));
}
