#include "tests/launch/serve/proof_helpers.h"

#include <unistd.h>

void proof_model_create(void)
{
    shell_ok("minx-train \"$FIXTURES/proofs/recipe.yaml\" --device cpu --threads 1");
}

const char *proof_body(const char *params, const char *extra)
{
    return quoted("{'block_hash': 'b10c', 'block_height': 7, 'public_key': 'k', 'node_id': 0, 'node_count': 1, "
                  "'params': {'model': 'm', %s}%s%s}",
                  params, extra[0] ? ", " : "", extra);
}

const char *nonces_member(int count)
{
    json_t *nonces = json_own(test_pool(), json_array());
    for (int i = 0; i < count; i++)
        json_array_append_new(nonces, json_integer(i));
    return quoted("'nonces': %s", json_format(test_pool(), nonces, JSON_COMPACT));
}

json_t *artifacts_generate(const char *params, int count, const char *extra)
{
    const char *members = quoted("'wait': true, %s%s%s", nonces_member(count), extra[0] ? ", " : "", extra);
    json_t *artifacts = json_at(post_json(PROOF_ROUTES "/generate", proof_body(params, members)), "artifacts");
    cr_assert_eq(json_array_size(artifacts), (size_t)count);
    return artifacts;
}

json_t *artifacts_validate(const char *params, json_t *artifacts, const char *stat_test)
{
    json_t *nonces = json_own(test_pool(), json_array());
    for (size_t i = 0; i < json_array_size(artifacts); i++)
        json_array_append(nonces, json_object_get(json_array_get(artifacts, i), "nonce"));
    const char *members =
        quoted("'wait': true, 'nonces': %s, 'validation': {'artifacts': %s}, 'stat_test': {%s}",
               json_format(test_pool(), nonces, 0), json_format(test_pool(), artifacts, 0), stat_test);
    return post_json(PROOF_ROUTES "/generate", proof_body(params, members));
}

json_t *proof_get(const char *route)
{
    ClientResponse response = server_get(quoted(PROOF_ROUTES "%s", route));
    cr_assert_eq(response.status, 200, "%s", response.body);
    return json_parse_or_fail(response.body);
}

json_t *proof_status_await(const char *path, int64_t min)
{
    while (true) {
        json_t *status = proof_get("/status");
        if (INTEGER_AT(status, path) >= min)
            return status;
        usleep(10000);
    }
}

void expect_proof_error(ClientResponse response, int status, const char *fragment)
{
    cr_assert_eq(response.status, status, "%d in place of %d for '%s': %s", response.status, status, fragment,
                 response.body);
    EXPECT_CONTAINS(json_format(test_pool(), json_at(json_parse_or_fail(response.body), "detail"), JSON_ENCODE_ANY),
                    fragment);
}
