#include "launch/serve/proofs/nonces.h"

#include <stdio.h>

#include "core/config/json.h"

/* A nonce in decimal, so that jansson's objects can serve as maps from nonces. */
typedef struct {
    char text[sizeof "-9223372036854775808"];
} NonceKey;

static NonceKey nonce_key(int64_t nonce)
{
    NonceKey key;
    snprintf(key.text, sizeof key.text, "%lld", (long long)nonce);
    return key;
}

static bool is_integer_list(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_integer(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

static bool nonce_list_parse(HttpRequest *request, const json_t *nonces, ProofRequest *params, Error *error)
{
    if (!is_integer_list(nonces))
        return FAIL_INPUT(error, "nonces must be a list of whole numbers");
    int64_t count = (int64_t)json_array_size(nonces);
    if (count > MAX_QUEUED_NONCES)
        return FAIL_REQUEST(request, MHD_HTTP_TOO_MANY_REQUESTS, error, "at most %d nonces may be queued",
                            MAX_QUEUED_NONCES);
    params->nonce_count = count;
    params->listed_count = count;
    params->nonces = POOL_NEW(&params->pool, NonceClaim, count);
    for (int64_t i = 0; i < count; i++)
        params->nonces[i].nonce = json_integer_value(json_array_get(nonces, (size_t)i));
    return true;
}

/* Fills a map from nonces to their artifacts. */
static bool artifacts_index(HttpRequest *request, const json_t *validation, json_t *by_nonce, Error *error)
{
    const json_t *artifacts = json_member(validation, "artifacts");
    if (!json_is_array(artifacts))
        return FAIL_INPUT(error, "validation must be an object with a list of artifacts");
    size_t index = 0;
    json_t *artifact = NULL;
    json_array_foreach (artifacts, index, artifact) {
        const json_t *nonce = json_member(artifact, "nonce");
        const json_t *vector = json_member(artifact, "vector_b64");
        if (!json_is_integer(nonce) || (vector && !json_is_string(vector)))
            return FAIL_INPUT(
                error, "validation.artifacts[%zu] needs a whole number as nonce, and a string as vector_b64", index);
        NonceKey key = nonce_key(json_integer_value(nonce));
        const json_t *earlier = json_object_get(by_nonce, key.text);
        if (earlier && !json_equal(earlier, artifact))
            return FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error,
                                "validation has two different artifacts for nonce %s", key.text);
        json_object_set(by_nonce, key.text, artifact);
    }
    return true;
}

/* Returns NULL for a list of the wrong length, or with an index outside the codebook. */
static const uint8_t *points_parse(ProofRequest *params, const json_t *list)
{
    size_t count = json_array_size(list);
    if ((int64_t)count != params->challenge.max_tokens + 1)
        return NULL;
    uint8_t *points = POOL_NEW(&params->pool, uint8_t, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        json_int_t point = json_integer_value(json_array_get(list, i));
        if (point < 0 || point >= CODEBOOK_POINTS)
            return NULL;
        points[i] = (uint8_t)point;
    }
    return points;
}

/* A string that is too long to be right, or holds a NUL, is not copied. A short one that is not base64 stands in. */
static const char *vector_parse(ProofRequest *params, const json_t *string)
{
    Text text = json_string_text(string);
    bool has_nul = text.size && memchr(text.bytes, 0, (size_t)text.size);
    if (text.size > MAX_BASE64_BYTES_PER_VALUE * params->challenge.k_dim || has_nul)
        return "!";
    return text_copy(&params->pool, text).bytes;
}

/* `artifact` may be NULL. */
static bool prefill_claim_parse(ProofRequest *params, const json_t *artifact, NonceClaim *claim, Error *error)
{
    if (!artifact)
        return true;
    const json_t *vector = json_member(artifact, "vector_b64");
    if (!vector)
        return FAIL_INPUT(error, "the artifact of nonce %lld needs a vector_b64", (long long)claim->nonce);
    claim->vector = vector_parse(params, vector);
    return true;
}

/* The points come from the artifact or from the nonce's `enforced_k_steps`. Either may be NULL. */
static bool decode_claim_parse(HttpRequest *request, ProofRequest *params, const json_t *artifact,
                               const json_t *enforced, NonceClaim *claim, Error *error)
{
    long long nonce = claim->nonce;
    const json_t *points = json_member(artifact, "k_points_steps");
    if (!points)
        points = enforced;
    if (!points && artifact)
        return FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error, "the artifact of nonce %lld lacks its k_points_steps",
                            nonce);
    if (!points)
        return true;
    if (!is_integer_list(points))
        return FAIL_INPUT(error, "the steps of nonce %lld must be a list of whole numbers", nonce);
    if (enforced && !json_equal(points, enforced))
        return FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error,
                            "the artifact of nonce %lld differs from its enforced_k_steps", nonce);
    claim->has_points = true;
    claim->points = points_parse(params, points);
    return true;
}

static bool claims_parse(Pool *scratch, HttpRequest *request, json_t *body, ProofRequest *params, Error *error)
{
    const json_t *validation = json_member(body, "validation");
    const json_t *enforced = json_member(body, "enforced_k_steps");
    json_t *artifacts = json_own(scratch, json_object());
    json_t *seen = json_own(scratch, json_object());
    params->is_validation = validation != NULL;
    params->has_claims = validation || enforced;
    if (enforced && !json_is_object(enforced))
        return FAIL_INPUT(error, "enforced_k_steps must map nonces to lists");
    if (validation && !artifacts_index(request, validation, artifacts, error))
        return false;

    int64_t kept = 0;
    for (int64_t i = 0; i < params->nonce_count; i++) {
        NonceClaim claim = params->nonces[i];
        NonceKey key = nonce_key(claim.nonce);
        /* A repeated nonce is not a further trial for the fraud test. */
        if (validation && json_object_get(seen, key.text))
            continue;
        const json_t *artifact = json_object_get(artifacts, key.text);
        if (validation && !artifact)
            return FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error, "validation has no artifact for nonce %s",
                                key.text);
        bool ok = params->challenge.scheme == SCHEME_PREFILL
                      ? prefill_claim_parse(params, artifact, &claim, error)
                      : decode_claim_parse(request, params, artifact, json_member(enforced, key.text), &claim, error);
        if (!ok)
            return false;
        if (text_equal(json_string_text(json_member(artifact, "numerics")), text_of("exact")))
            params->prover_is_exact = true;
        json_object_set_new(seen, key.text, json_true());
        params->nonces[kept++] = claim;
    }
    params->nonce_count = kept;
    if (json_object_size(artifacts) > json_object_size(seen))
        return FAIL_REQUEST(request, MHD_HTTP_BAD_REQUEST, error,
                            "validation has artifacts for other nonces than those in nonces");
    return true;
}

bool proof_nonces_parse(HttpRequest *request, json_t *body, ProofRequest *params, Error *error)
{
    Pool scratch = {0};
    bool ok = nonce_list_parse(request, json_member(body, "nonces"), params, error) &&
              claims_parse(&scratch, request, body, params, error);
    pool_free(&scratch);
    return ok;
}
