#include "launch/serve/proofs/items.h"

#include <stdio.h>

#include "core/json.h"
#include "launch/serve/body.h"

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

static bool nonces_read(Call *call, const json_t *nonces, Commission *commission, Error *error)
{
    if (!integers_are(nonces))
        return FAIL_INPUT(error, "nonces must be a list of whole numbers");
    commission->count = commission->listed = (int64_t)json_array_size(nonces);
    if (commission->count > MOST_QUEUED_NONCES)
        return FAIL_CALL(call, 429, error, "at most %d nonces may be queued", MOST_QUEUED_NONCES);
    commission->items = POOL_NEW(&commission->pool, Item, commission->count);
    for (int64_t i = 0; i < commission->count; i++)
        commission->items[i].nonce = json_integer_value(json_array_get(nonces, (size_t)i));
    return true;
}

/* Fills a map from nonces to artifacts. */
static bool artifacts_index(Call *call, const json_t *validation, json_t *index, Error *error)
{
    const json_t *artifacts = member_get(validation, "artifacts");
    size_t at = 0;
    json_t *artifact = NULL;
    if (!json_is_array(artifacts))
        return FAIL_INPUT(error, "validation must be an object with a list of artifacts");
    json_array_foreach (artifacts, at, artifact) {
        const json_t *nonce = member_get(artifact, "nonce");
        const json_t *vector = member_get(artifact, "vector_b64");
        if (!json_is_integer(nonce) || (vector && !json_is_string(vector)))
            return FAIL_INPUT(
                error, "validation.artifacts[%zu] needs a whole number as nonce, and a string as vector_b64", at);
        NonceKey key = key_of(json_integer_value(nonce));
        const json_t *earlier = json_object_get(index, key.text);
        if (earlier && !json_equal(earlier, artifact))
            return FAIL_CALL(call, MHD_HTTP_BAD_REQUEST, error, "validation has two different artifacts for nonce %s",
                             key.text);
        json_object_set(index, key.text, artifact);
    }
    return true;
}

static const uint8_t *points_read(Commission *commission, const json_t *list)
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
static const char *vector_read(Commission *commission, const json_t *string)
{
    Text text = string_text(string);
    bool may_be_right =
        text.size <= 4 * commission->challenge.k_dim && (!text.size || !memchr(text.bytes, 0, (size_t)text.size));
    return may_be_right ? text_copy(&commission->pool, text).bytes : "!";
}

static bool claim_read(Call *call, Commission *commission, const json_t *artifact, const json_t *enforced, Item *item,
                       Error *error)
{
    long long nonce = item->nonce;
    if (commission->challenge.scheme == SCHEME_PREFILL) {
        if (artifact && !member_get(artifact, "vector_b64"))
            return FAIL_INPUT(error, "the artifact of nonce %lld needs a vector_b64", nonce);
        item->vector = artifact ? vector_read(commission, member_get(artifact, "vector_b64")) : NULL;
        return true;
    }
    const json_t *own = member_get(artifact, "k_points_steps");
    const json_t *points = own ? own : enforced;
    if (!points)
        return !artifact || FAIL_CALL(call, MHD_HTTP_BAD_REQUEST, error,
                                      "the artifact of nonce %lld lacks its k_points_steps", nonce);
    if (!integers_are(points))
        return FAIL_INPUT(error, "the steps of nonce %lld must be a list of whole numbers", nonce);
    if (enforced && !json_equal(points, enforced))
        return FAIL_CALL(call, MHD_HTTP_BAD_REQUEST, error,
                         "the artifact of nonce %lld differs from its enforced_k_steps", nonce);
    item->has_points = true;
    item->points = points_read(commission, points);
    return true;
}

/* Both maps are empty, and filled here. */
static bool claims_read(Call *call, json_t *body, Commission *commission, json_t *artifacts, json_t *met, Error *error)
{
    const json_t *validation = member_get(body, "validation");
    const json_t *enforced = member_get(body, "enforced_k_steps");
    commission->validates = validation != NULL;
    commission->has_claims = validation || enforced;
    if (enforced && !json_is_object(enforced))
        return FAIL_INPUT(error, "enforced_k_steps must map nonces to lists");
    if (validation && !artifacts_index(call, validation, artifacts, error))
        return false;
    Item *kept = commission->items;
    for (Item *item = commission->items; item < commission->items + commission->count; item++) {
        NonceKey key = key_of(item->nonce);
        /* A repeat is no further trial. */
        if (validation && json_object_get(met, key.text))
            continue;
        const json_t *artifact = json_object_get(artifacts, key.text);
        if (validation && !artifact)
            return FAIL_CALL(call, MHD_HTTP_BAD_REQUEST, error, "validation has no artifact for nonce %s", key.text);
        if (!claim_read(call, commission, artifact, member_get(enforced, key.text), item, error))
            return false;
        commission->prover_is_exact |= text_equal(string_text(member_get(artifact, "numerics")), text_of("exact"));
        json_object_set_new(met, key.text, json_true());
        *kept++ = *item;
    }
    commission->count = kept - commission->items;
    return json_object_size(artifacts) <= json_object_size(met) ||
           FAIL_CALL(call, MHD_HTTP_BAD_REQUEST, error,
                     "validation has artifacts for other nonces than those in nonces");
}

bool items_read(Call *call, json_t *body, Commission *commission, Error *error)
{
    Pool pool = {0};
    bool ok =
        nonces_read(call, member_get(body, "nonces"), commission, error) &&
        claims_read(call, body, commission, json_own(&pool, json_object()), json_own(&pool, json_object()), error);
    pool_free(&pool);
    return ok;
}
