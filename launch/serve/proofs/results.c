#include "launch/serve/proofs/results.h"

#include <math.h>

#include "core/config/json.h"
#include "models/inference/proofs/primitives.h"

/* What the protocol reports for a malformed artifact: as far as two unit vectors can lie apart. */
#define WORST_DISTANCE 2.0

typedef enum {
    LIST_ARTIFACTS,
    LIST_PER_NONCE,
    LIST_MISMATCHED,
    LIST_EXCLUDED,
    LIST_COUNT,
} List;

static const char *const list_keys[LIST_COUNT] = {"artifacts", "per_nonce", "mismatch_nonces", "excluded_nonces"};

typedef struct Entry {
    Range texts[LIST_PER_NONCE + 1];
    bool scored, mismatches;
    double distance;
} Entry;

int64_t results_bytes(const ProofRequest *commission)
{
    const ProofChallenge *challenge = &commission->challenge;
    int64_t steps = challenge->max_tokens + 1;
    int64_t artifact = challenge->scheme == SCHEME_PREFILL
                           ? 3 * challenge->k_dim
                           : 160 + steps * (3 + (challenge->debug ? 3 * CODEBOOK_WIDTH : 0));
    return commission->nonce_count * (artifact + (int64_t)sizeof(Entry));
}

int64_t results_json_bytes(const ProofRequest *commission)
{
    /* For JSON's keys and the longest numbers, in an artifact, a verdict and the list of mismatches. */
    enum { FRAME_BYTES = 64, VERDICT_BYTES = 160 };
    bool has_verdicts = commission->validates && commission->challenge.scheme == SCHEME_DECODE;
    return results_bytes(commission) + commission->nonce_count * (FRAME_BYTES + (has_verdicts ? VERDICT_BYTES : 0));
}

ProofResults results_open(const ProofRequest *commission)
{
    ProofResults ledger = {commission, calloc((size_t)commission->nonce_count + 1, sizeof(Entry))};
    ASSERT(ledger.entries);
    return ledger;
}

void results_close(ProofResults *ledger)
{
    free(ledger->entries);
    free(ledger->texts.bytes);
    *ledger = (ProofResults){0};
}

static double distance_shown(ProofDistance deviation)
{
    return isinf(deviation.distance) ? WORST_DISTANCE : deviation.distance;
}

/* An artifact names its numerics, so that they reach the validator whoever passes it on. */
static json_t *artifact_describe(Pool *pool, const ProofResults *ledger, const Proof *proof)
{
    const ProofChallenge *challenge = proof->challenge;
    const char *numerics = ledger->request->is_exact ? "exact" : "fast";
    if (challenge->scheme == SCHEME_PREFILL)
        return json_pack("{s:I,s:s,s:s}", "nonce", (json_int_t)proof->nonce, "vector_b64",
                         vector_encode(pool, proof->vectors, challenge->k_dim), "numerics", numerics);
    json_t *points = json_array();
    json_t *evidence = challenge->debug ? json_array() : NULL;
    for (int64_t step = 0; step <= challenge->max_tokens; step++) {
        json_array_append_new(points, json_integer(proof->matches[step].point));
        if (evidence)
            json_array_append_new(
                evidence, json_string(vector_encode(pool, proof->vectors + step * CODEBOOK_WIDTH, CODEBOOK_WIDTH)));
    }
    return json_pack("{s:I,s:s,s:o,s:o*,s:s}", "nonce", (json_int_t)proof->nonce, "vector_b64", "", "k_points_steps",
                     points, "sph_values_steps", evidence, "numerics", numerics);
}

/* Takes the reference. */
static Range text_keep(Pool *pool, ProofResults *ledger, json_t *value)
{
    int64_t first = ledger->texts.size;
    buffer_append(&ledger->texts, text_of(json_format(pool, json_own(pool, value), JSON_COMPACT)));
    return (Range){first, ledger->texts.size - first};
}

static void entry_fill(Pool *pool, ProofResults *ledger, int64_t index, const Proof *proof)
{
    const ProofRequest *commission = ledger->request;
    const NonceClaim *item = &commission->nonces[index];
    Entry *entry = &ledger->entries[index];
    bool decodes = commission->challenge.scheme == SCHEME_DECODE;
    /* The protocol passes over an empty vector. An exact test cannot. */
    entry->scored = decodes ? item->has_points : item->vector && (item->vector[0] || commission->test.exact);
    ProofDistance deviation = !entry->scored ? (ProofDistance){0.0, -1}
                              : decodes      ? proof_distance_to_points(proof)
                                             : proof_distance_to_vector(proof, item->vector);
    entry->distance = distance_shown(deviation);
    entry->mismatches = entry->scored && proof_distance_is_mismatch(deviation, &commission->test);
    json_t *steps = json_own(pool, json_pack("{s:I,s:f}", "n_sphere_mismatches", (json_int_t)deviation.differences,
                                             "mismatch_margin_max", entry->distance));
    if (!commission->validates || commission->challenge.debug) {
        json_t *artifact = artifact_describe(pool, ledger, proof);
        if (decodes && json_object_update(artifact, steps) == 0)
            json_object_set_new(artifact, "n_nan_steps", json_integer(0));
        entry->texts[LIST_ARTIFACTS] = text_keep(pool, ledger, artifact);
    }
    if (commission->validates && decodes) {
        json_t *line = json_pack("{s:I,s:I,s:b}", "nonce", (json_int_t)item->nonce, "n_steps",
                                 (json_int_t)commission->challenge.max_tokens + 1, "mismatch", entry->mismatches);
        json_object_update(line, steps);
        entry->texts[LIST_PER_NONCE] = text_keep(pool, ledger, line);
    }
}

void results_add(ProofResults *ledger, int64_t index, const Proof *proof)
{
    Pool pool = {0};
    if (!ledger->request->is_round) {
        entry_fill(&pool, ledger, index, proof);
    } else if (ledger->request->callback_url) {
        buffer_append(&ledger->texts, text_of(ledger->texts.size ? "," : ""));
        text_keep(&pool, ledger, artifact_describe(&pool, ledger, proof));
    }
    pool_free(&pool);
}

static void items_write(const ProofResults *ledger, List list, Buffer *out)
{
    const ProofRequest *commission = ledger->request;
    int64_t start = out->size;
    if (commission->is_round)
        buffer_append(out, buffer_text(&ledger->texts));
    for (int64_t i = 0; i < commission->nonce_count; i++) {
        const Entry *entry = &ledger->entries[i];
        char nonce[24] = "";
        if ((list == LIST_MISMATCHED && entry->mismatches) || (list == LIST_EXCLUDED && !entry->scored))
            snprintf(nonce, sizeof nonce, "%lld", (long long)commission->nonces[i].nonce);
        Range kept = list <= LIST_PER_NONCE ? entry->texts[list] : (Range){0};
        Text text = kept.count ? text_slice(buffer_text(&ledger->texts), kept.first, range_end(kept)) : text_of(nonce);
        buffer_append(out, text_of(text.size && out->size > start ? "," : ""));
        buffer_append(out, text);
    }
}

#define LIST_BIT(list) (1u << (list))

/* The members of two objects, whose references it takes, and then some of the lists. */
static Text document_write(Pool *pool, const ProofResults *ledger, json_t *head, json_t *more, unsigned lists)
{
    Buffer out = {0};
    json_object_update_new(head, more);
    Text start = text_of(json_format(pool, head, JSON_COMPACT));
    json_decref(head);
    /* Growing would copy it. What is never written takes no memory. */
    buffer_extend(&out, start.size + ledger->texts.size + ledger->request->nonce_count * 24);
    out.size = 0;
    buffer_append(&out, text_slice(start, 0, start.size - 1));
    for (List list = 0; list < LIST_COUNT; list++) {
        if (!(lists & LIST_BIT(list)))
            continue;
        buffer_append(&out, text_of(pool_format(pool, ",\"%s\":[", list_keys[list])));
        items_write(ledger, list, &out);
        buffer_append(&out, text_of("]"));
    }
    buffer_append(&out, text_of("}"));
    pool_defer(pool, free, out.bytes);
    return buffer_text(&out);
}

static json_t *callback_head(const ProofRequest *commission, const char *id)
{
    return json_pack("{s:s,s:I,s:s,s:I,s:s,s:s*}", "block_hash", commission->challenge.block_hash, "block_height",
                     (json_int_t)commission->block_height, "public_key", commission->challenge.public_key, "node_id",
                     (json_int_t)commission->node_id, "scheme", proof_scheme_names[commission->challenge.scheme],
                     "request_id", id);
}

static json_t *encoding_describe(const ProofRequest *commission)
{
    return json_pack("{s:{s:s,s:I,s:s}}", "encoding", "dtype", "f16", "k_dim", (json_int_t)commission->challenge.k_dim,
                     "endian", "le");
}

Text results_take_callback(Pool *pool, ProofResults *ledger)
{
    Text text = document_write(pool, ledger, callback_head(ledger->request, NULL), encoding_describe(ledger->request),
                               LIST_BIT(LIST_ARTIFACTS));
    ledger->texts.size = 0;
    return text;
}

/* NULL if nothing was scored. */
static json_t *verdict_describe(const ProofResults *ledger)
{
    const ProofRequest *commission = ledger->request;
    json_int_t scored = 0;
    json_int_t mismatches = 0;
    double farthest = 0.0;
    for (const Entry *entry = ledger->entries; entry < ledger->entries + commission->nonce_count; entry++) {
        scored += entry->scored;
        mismatches += entry->mismatches;
        farthest = fmax(farthest, entry->distance);
    }
    if (!scored)
        return NULL;
    FraudTestResult judgement = fraud_test(&commission->test, mismatches, scored);
    json_t *not_checked = json_array();
    if (!commission->test.exact)
        json_array_append_new(not_checked, json_string("equality: a copy of the model in a narrower type, such as "
                                                       "int8, may lie within dist_threshold"));
    if (scored < commission->nonce_count)
        json_array_append_new(not_checked, json_string("the excluded nonces"));
    return json_pack("{s:I,s:I,s:I,s:f,s:b,s:f,s:s,s:o}", "n_total", scored, "n_mismatch", mismatches, "n_excluded",
                     commission->nonce_count - scored, "p_value", judgement.p_value, "fraud_detected", judgement.fraud,
                     "max_distance", farthest, "test", commission->test.exact ? "exact" : "statistical", "not_checked",
                     not_checked);
}

bool results_report(Pool *result_pool, Pool *pool, const ProofResults *ledger, const char *id, json_t *about,
                    ProofReport *report, Error *error)
{
    const ProofRequest *commission = ledger->request;
    bool validates = commission->validates;
    json_t *findings = validates ? verdict_describe(ledger) : encoding_describe(commission);
    if (!findings)
        return FAIL_RUN(error, "no nonce could be scored: the artifacts are empty, or the model's state is not finite");
    json_t *head = json_pack("{s:s,s:s}", "status", "completed", "request_id", id);
    json_object_update(head, about);
    *report = (ProofReport){document_write(result_pool, ledger, head, json_incref(findings),
                                           validates ? LIST_BIT(LIST_COUNT) - 1 : LIST_BIT(LIST_ARTIFACTS))};
    if (validates)
        json_object_set_new(findings, "vector_score", json_null());
    if (commission->callback_url && !commission->waits)
        report->callback =
            document_write(pool, ledger, callback_head(commission, id), json_incref(findings),
                           validates ? LIST_BIT(LIST_MISMATCHED) | LIST_BIT(LIST_EXCLUDED) : LIST_BIT(LIST_ARTIFACTS));
    json_decref(findings);
    return true;
}
