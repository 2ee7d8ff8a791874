#include "launch/serve/proofs/results.h"

#include <math.h>
#include <stdio.h>

#include "core/config/json.h"
#include "models/inference/proofs/primitives.h"

/* The protocol reports a malformed artifact at this distance, which is as far as two unit vectors can lie apart. */
#define MALFORMED_DISTANCE 2.0

/* Enough for a nonce in decimal, and a comma. */
enum { NONCE_TEXT_BYTES = 24 };

/* The lists that a result or a callback may have. */
typedef enum {
    LIST_ARTIFACTS,
    LIST_PER_NONCE,
    LIST_MISMATCHED,
    LIST_EXCLUDED,
    LIST_COUNT,
} ResultList;

#define LIST_BIT(list) (1u << (list))
#define ALL_LISTS (LIST_BIT(LIST_COUNT) - 1)

static const char *const list_keys[LIST_COUNT] = {"artifacts", "per_nonce", "mismatch_nonces", "excluded_nonces"};

typedef struct NonceResult {
    Range artifact, verdict; /* bytes of `fragments`; either may be empty */
    bool is_scored, is_mismatch;
    double distance;
} NonceResult;

int64_t results_bytes(const ProofRequest *request)
{
    /* A binary16 value takes under 3 characters of base64, and a point takes 2 digits and a comma. */
    enum { VALUE_BYTES = 3, POINT_BYTES = 3, DECODE_KEYS_BYTES = 160 };
    const ProofChallenge *challenge = &request->challenge;
    int64_t artifact_bytes = VALUE_BYTES * challenge->k_dim;
    if (challenge->scheme == SCHEME_DECODE) {
        int64_t step_bytes = POINT_BYTES + (challenge->debug ? VALUE_BYTES * CODEBOOK_WIDTH : 0);
        artifact_bytes = DECODE_KEYS_BYTES + (challenge->max_tokens + 1) * step_bytes;
    }
    return request->nonce_count * (artifact_bytes + (int64_t)sizeof(NonceResult));
}

int64_t results_json_bytes(const ProofRequest *request)
{
    /* These cover the keys and the longest numbers, in an artifact, a verdict and the list of mismatches. */
    enum { KEYS_BYTES = 64, VERDICT_BYTES = 160 };
    bool has_verdicts = request->is_validation && request->challenge.scheme == SCHEME_DECODE;
    return results_bytes(request) + request->nonce_count * (KEYS_BYTES + (has_verdicts ? VERDICT_BYTES : 0));
}

ProofResults results_open(const ProofRequest *request)
{
    ProofResults results = {
        .request = request,
        .nonces = calloc((size_t)request->nonce_count + 1, sizeof(NonceResult)),
    };
    ASSERT(results.nonces);
    return results;
}

void results_close(ProofResults *results)
{
    free(results->nonces);
    free(results->fragments.bytes);
    *results = (ProofResults){0};
}

/* An artifact names its numerics, so that the validator learns them whoever passes it on. */
static json_t *artifact_json(Pool *pool, const ProofRequest *request, const Proof *proof)
{
    const ProofChallenge *challenge = proof->challenge;
    const char *numerics = request->is_exact ? "exact" : "fast";
    if (challenge->scheme == SCHEME_PREFILL)
        return json_pack("{s:I,s:s,s:s}", "nonce", (json_int_t)proof->nonce, "vector_b64",
                         vector_encode(pool, proof->vectors, challenge->k_dim), "numerics", numerics);
    json_t *points = json_array();
    json_t *vectors = challenge->debug ? json_array() : NULL;
    for (int64_t step = 0; step <= challenge->max_tokens; step++) {
        json_array_append_new(points, json_integer(proof->matches[step].point));
        if (vectors) {
            const char *vector = vector_encode(pool, proof->vectors + step * CODEBOOK_WIDTH, CODEBOOK_WIDTH);
            json_array_append_new(vectors, json_string(vector));
        }
    }
    return json_pack("{s:I,s:s,s:o,s:o*,s:s}", "nonce", (json_int_t)proof->nonce, "vector_b64", "", "k_points_steps",
                     points, "sph_values_steps", vectors, "numerics", numerics);
}

/* Appends JSON to the fragments, steals its reference, and returns where it lies. */
static Range fragment_append(Pool *pool, ProofResults *results, json_t *value)
{
    int64_t first = results->fragments.size;
    buffer_append(&results->fragments, text_of(json_format(pool, json_own(pool, value), JSON_COMPACT)));
    return (Range){first, results->fragments.size - first};
}

/* Compares a proof with its claim, if there is one. Returns how many values or steps differ, or -1 without a claim. */
static int64_t nonce_score(const ProofRequest *request, const NonceClaim *claim, const Proof *proof,
                           NonceResult *result)
{
    bool is_decode = request->challenge.scheme == SCHEME_DECODE;
    /* The protocol skips an empty vector, but an exact test cannot. */
    bool has_vector = claim->vector && (claim->vector[0] || request->stat_test.exact);
    result->is_scored = is_decode ? claim->has_points : has_vector;
    if (!result->is_scored)
        return -1;
    ProofDistance distance =
        is_decode ? proof_distance_to_points(proof) : proof_distance_to_vector(proof, claim->vector);
    result->distance = isinf(distance.distance) ? MALFORMED_DISTANCE : distance.distance;
    result->is_mismatch = proof_distance_is_mismatch(distance, &request->stat_test);
    return distance.differences;
}

static void list_result_add(Pool *pool, ProofResults *results, int64_t index, const Proof *proof)
{
    const ProofRequest *request = results->request;
    const NonceClaim *claim = &request->nonces[index];
    NonceResult *result = &results->nonces[index];
    bool is_decode = request->challenge.scheme == SCHEME_DECODE;
    json_int_t differences = nonce_score(request, claim, proof, result);
    json_t *step_stats = json_own(
        pool, json_pack("{s:I,s:f}", "n_sphere_mismatches", differences, "mismatch_margin_max", result->distance));
    if (!request->is_validation || request->challenge.debug) {
        json_t *artifact = artifact_json(pool, request, proof);
        if (is_decode) {
            json_object_update(artifact, step_stats);
            json_object_set_new(artifact, "n_nan_steps", json_integer(0));
        }
        result->artifact = fragment_append(pool, results, artifact);
    }
    if (request->is_validation && is_decode) {
        json_t *verdict = json_pack("{s:I,s:I,s:b}", "nonce", (json_int_t)claim->nonce, "n_steps",
                                    (json_int_t)request->challenge.max_tokens + 1, "mismatch", result->is_mismatch);
        json_object_update(verdict, step_stats);
        result->verdict = fragment_append(pool, results, verdict);
    }
}

void results_add(ProofResults *results, int64_t index, const Proof *proof)
{
    Pool pool = {0};
    const ProofRequest *request = results->request;
    if (!request->is_round) {
        list_result_add(&pool, results, index, proof);
    } else if (request->callback_url) {
        if (results->fragments.size)
            buffer_append(&results->fragments, text_of(","));
        fragment_append(&pool, results, artifact_json(&pool, request, proof));
    }
    pool_free(&pool);
}

/* Returns a nonce's item in one of the lists, which is empty if it has none. A number is printed into `digits`. */
static Text list_item(const ProofResults *results, ResultList list, int64_t index, char digits[NONCE_TEXT_BYTES])
{
    const NonceResult *result = &results->nonces[index];
    if (list == LIST_ARTIFACTS || list == LIST_PER_NONCE) {
        Range range = list == LIST_ARTIFACTS ? result->artifact : result->verdict;
        return range.count ? text_slice(buffer_text(&results->fragments), range.first, range_end(range)) : (Text){0};
    }
    bool is_listed = list == LIST_MISMATCHED ? result->is_mismatch : !result->is_scored;
    if (!is_listed)
        return (Text){0};
    snprintf(digits, NONCE_TEXT_BYTES, "%lld", (long long)results->request->nonces[index].nonce);
    return text_of(digits);
}

static void list_items_write(const ProofResults *results, ResultList list, Buffer *out)
{
    if (results->request->is_round) {
        buffer_append(out, buffer_text(&results->fragments));
        return;
    }
    int64_t start = out->size;
    for (int64_t i = 0; i < results->request->nonce_count; i++) {
        char digits[NONCE_TEXT_BYTES];
        Text item = list_item(results, list, i, digits);
        if (item.size && out->size > start)
            buffer_append(out, text_of(","));
        buffer_append(out, item);
    }
}

/* Writes one object, with the members of `head` and of `summary` and then the chosen lists. It steals both references.
 */
static Text document_write(Pool *pool, const ProofResults *results, json_t *head, json_t *summary, unsigned lists)
{
    json_object_update_new(head, summary);
    Text object = text_of(json_format(pool, head, JSON_COMPACT));
    json_decref(head);
    /* The buffer gets its full size at once, since growing would copy it. What is never written takes no memory. */
    Buffer out = {0};
    buffer_extend(&out, object.size + results->fragments.size + results->request->nonce_count * NONCE_TEXT_BYTES);
    out.size = 0;
    /* The lists go in before the closing brace. */
    buffer_append(&out, text_slice(object, 0, object.size - 1));
    for (ResultList list = 0; list < LIST_COUNT; list++) {
        if (!(lists & LIST_BIT(list)))
            continue;
        buffer_append(&out, text_of(pool_format(pool, ",\"%s\":[", list_keys[list])));
        list_items_write(results, list, &out);
        buffer_append(&out, text_of("]"));
    }
    buffer_append(&out, text_of("}"));
    pool_defer(pool, free, out.bytes);
    return buffer_text(&out);
}

/* A round has no `id`. */
static json_t *callback_head_json(const ProofRequest *request, const char *id)
{
    const ProofChallenge *challenge = &request->challenge;
    return json_pack("{s:s,s:I,s:s,s:I,s:s,s:s*}", "block_hash", challenge->block_hash, "block_height",
                     (json_int_t)request->block_height, "public_key", challenge->public_key, "node_id",
                     (json_int_t)request->node_id, "scheme", proof_scheme_names[challenge->scheme], "request_id", id);
}

/* This is the summary of artifacts that were generated, and not validated. */
static json_t *encoding_json(const ProofRequest *request)
{
    return json_pack("{s:{s:s,s:I,s:s}}", "encoding", "dtype", "f16", "k_dim", (json_int_t)request->challenge.k_dim,
                     "endian", "le");
}

Text results_take_callback(Pool *pool, ProofResults *results)
{
    const ProofRequest *request = results->request;
    Text text = document_write(pool, results, callback_head_json(request, NULL), encoding_json(request),
                               LIST_BIT(LIST_ARTIFACTS));
    results->fragments.size = 0;
    return text;
}

static json_t *not_checked_json(const StatTest *test, int64_t excluded)
{
    json_t *list = json_array();
    if (!test->exact)
        json_array_append_new(list, json_string("equality: a copy of the model in a narrower type, such as int8, may "
                                                "lie within dist_threshold"));
    if (excluded)
        json_array_append_new(list, json_string("the excluded nonces"));
    return list;
}

/* Runs the fraud test, and returns the summary of a validation. Returns NULL if no nonce was scored. */
static json_t *validation_json(const ProofResults *results)
{
    const StatTest *test = &results->request->stat_test;
    int64_t scored = 0;
    int64_t mismatches = 0;
    double max_distance = 0.0;
    for (int64_t i = 0; i < results->request->nonce_count; i++) {
        const NonceResult *result = &results->nonces[i];
        if (result->is_scored)
            scored++;
        if (result->is_mismatch)
            mismatches++;
        max_distance = fmax(max_distance, result->distance);
    }
    if (!scored)
        return NULL;
    int64_t excluded = results->request->nonce_count - scored;
    FraudTestResult outcome = fraud_test(test, mismatches, scored);
    json_t *summary = json_object();
    json_object_set_new(summary, "n_total", json_integer(scored));
    json_object_set_new(summary, "n_mismatch", json_integer(mismatches));
    json_object_set_new(summary, "n_excluded", json_integer(excluded));
    json_object_set_new(summary, "p_value", json_real(outcome.p_value));
    json_object_set_new(summary, "fraud_detected", json_boolean(outcome.fraud));
    json_object_set_new(summary, "max_distance", json_real(max_distance));
    json_object_set_new(summary, "test", json_string(test->exact ? "exact" : "statistical"));
    json_object_set_new(summary, "not_checked", not_checked_json(test, excluded));
    return summary;
}

bool results_report(Pool *result_pool, Pool *callback_pool, const ProofResults *results, const char *id,
                    json_t *server_info, ProofReport *report, Error *error)
{
    const ProofRequest *request = results->request;
    json_t *summary = request->is_validation ? validation_json(results) : encoding_json(request);
    if (!summary)
        return FAIL_RUN(error, "no nonce could be scored: the artifacts are empty, or the model's state is not finite");
    json_t *head = json_pack("{s:s,s:s}", "status", "completed", "request_id", id);
    json_object_update(head, server_info);
    unsigned lists = request->is_validation ? ALL_LISTS : LIST_BIT(LIST_ARTIFACTS);
    *report = (ProofReport){.result = document_write(result_pool, results, head, json_incref(summary), lists)};

    if (request->callback_url && !request->wait) {
        if (request->is_validation) {
            json_object_set_new(summary, "vector_score", json_null());
            lists = LIST_BIT(LIST_MISMATCHED) | LIST_BIT(LIST_EXCLUDED);
        }
        report->callback =
            document_write(callback_pool, results, callback_head_json(request, id), json_incref(summary), lists);
    }
    json_decref(summary);
    return true;
}
