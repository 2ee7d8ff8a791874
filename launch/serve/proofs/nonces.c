#include "launch/serve/proofs/nonces.h"

#include <stdio.h>

#include "core/config/json.h"
#include "launch/serve/openai/json_body.h"

typedef struct {
    char text[24];
} NonceKey;

static NonceKey key_of(int64_t nonce)
{
    NonceKey key;
    snprintf(key.text, sizeof key.text, "%lld", (long long)nonce);
    return key;
}

static bool integers_are(const json_t *list)
{
    bool are = json_is_array(list);
    for (size_t i = 0; are && i < json_array_size(list); i++)
        are = json_is_integer(json_array_get(list, i));
    return are;
}

static bool nonces_read(HttpRequest *request, const json_t *nonces, ProofRequest *commission, Error *error)
{
    if (!integers_are(nonces))
        return FAIL_INPUT(error, "nonces must be a list of whole numbers");
    commission->nonce_count = commission->listed_count = (int64_t)json_array_size(nonces);
    if (commission->nonce_count > MAX_QUEUED_NONCES)
        return FAIL_REQUEST(request, 429, error, "at most %d nonces may be queued", MAX_QUEUED_NONCES);
    commission->nonces = POOL_NEW(&commission->pool, NonceClaim, commission->nonce_count);
    for (int64_t i = 0; i < commission->nonce_count; i++)
        commission->nonces[i].nonce = json_integer_value(json_array_get(nonces, (size_t)i));
    return true;
}

/* Fills a map from nonces to artifacts. */
static bool artifacts_index(HttpRequest *request, const json_t *validation, json_t *index, Error *error)
{
    const json_t *artifacts = json_member(validation, "artifacts");
    size_t at = 0;
    json_t *artifact = NULL;
    if (!json_is_array(artifacts))
        return FAIL_INPUT(error, "validation must be an object with a list of artifacts");
    json_array_foreach (artifacts, at, artifact) {
        const json_t *nonce = json_member(artifact, "nonce");
        const json_t *vector = json_member(artifact, "vector_b64");
        if (!json_is_integer(nonce) || (vector && !json_is_string(vector)))
            return FAIL_INPUT(
                error, "validation.artifacts[%zu] needs a whole number as nonce, and a string as vector_b64", at);
        NonceKey key = key_of(json_integer_value(nonce));
        const json_t *earlier = json_object_get(index, key.text);
        if (earlier && !json_equal(earlier, artifact))
            return FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error,
                                "validation has two different artifacts for nonce %s", key.text);
        json_object_set(index, key.text, artifact);
    }
    return true;
}

static const uint8_t *points_read(ProofRequest *commission, const json_t *list)
{
    size_t count = json_array_size(list);
    if ((int64_t)count != commission->challenge.max_tokens + 1)
        return NULL;
    uint8_t *points = POOL_NEW(&commission->pool, uint8_t, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        json_int_t point = json_integer_value(json_array_get(list, i));
        if (point < 0 || point >= CODEBOOK_POINTS)
            return NULL;
        points[i] = (uint8_t)point;
    }
    return points;
}

/* One that cannot be right is not kept, however long it is. */
static const char *vector_read(ProofRequest *commission, const json_t *string)
{
    Text text = json_string_text(string);
    bool may_be_right =
        text.size <= 4 * commission->challenge.k_dim && (!text.size || !memchr(text.bytes, 0, (size_t)text.size));
    return may_be_right ? text_copy(&commission->pool, text).bytes : "!";
}

static bool claim_read(HttpRequest *request, ProofRequest *commission, const json_t *artifact, const json_t *enforced,
                       NonceClaim *item, Error *error)
{
    long long nonce = item->nonce;
    if (commission->challenge.scheme == SCHEME_PREFILL) {
        if (artifact && !json_member(artifact, "vector_b64"))
            return FAIL_INPUT(error, "the artifact of nonce %lld needs a vector_b64", nonce);
        item->vector = artifact ? vector_read(commission, json_member(artifact, "vector_b64")) : NULL;
        return true;
    }
    const json_t *own = json_member(artifact, "k_points_steps");
    const json_t *points = own ? own : enforced;
    if (!points)
        return !artifact || FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error,
                                         "the artifact of nonce %lld lacks its k_points_steps", nonce);
    if (!integers_are(points))
        return FAIL_INPUT(error, "the steps of nonce %lld must be a list of whole numbers", nonce);
    if (enforced && !json_equal(points, enforced))
        return FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error,
                            "the artifact of nonce %lld differs from its enforced_k_steps", nonce);
    item->has_points = true;
    item->points = points_read(commission, points);
    return true;
}

/* Both maps are empty, and filled here. */
static bool claims_read(HttpRequest *request, json_t *body, ProofRequest *commission, json_t *artifacts, json_t *met,
                        Error *error)
{
    const json_t *validation = json_member(body, "validation");
    const json_t *enforced = json_member(body, "enforced_k_steps");
    commission->validates = validation != NULL;
    commission->has_claims = validation || enforced;
    if (enforced && !json_is_object(enforced))
        return FAIL_INPUT(error, "enforced_k_steps must map nonces to lists");
    if (validation && !artifacts_index(request, validation, artifacts, error))
        return false;
    NonceClaim *kept = commission->nonces;
    for (NonceClaim *item = commission->nonces; item < commission->nonces + commission->nonce_count; item++) {
        NonceKey key = key_of(item->nonce);
        /* A repeat is no further trial. */
        if (validation && json_object_get(met, key.text))
            continue;
        const json_t *artifact = json_object_get(artifacts, key.text);
        if (validation && !artifact)
            return FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error, "validation has no artifact for nonce %s",
                                key.text);
        if (!claim_read(request, commission, artifact, json_member(enforced, key.text), item, error))
            return false;
        commission->prover_is_exact |=
            text_equal(json_string_text(json_member(artifact, "numerics")), text_of("exact"));
        json_object_set_new(met, key.text, json_true());
        *kept++ = *item;
    }
    commission->nonce_count = kept - commission->nonces;
    return json_object_size(artifacts) <= json_object_size(met) ||
           FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error,
                        "validation has artifacts for other nonces than those in nonces");
}

bool proof_nonces_parse(HttpRequest *request, json_t *body, ProofRequest *commission, Error *error)
{
    Pool pool = {0};
    bool ok =
        nonces_read(request, json_member(body, "nonces"), commission, error) &&
        claims_read(request, body, commission, json_own(&pool, json_object()), json_own(&pool, json_object()), error);
    pool_free(&pool);
    return ok;
}
