/* Runs minx-audit, and edits a run's files. */
#include "tests/launch/support/audit_fixture.h"

#include <math.h>
#include <stdlib.h>

#include "core/sha256.h"

void audit_fixture_enter(void)
{
    shell_enter();
    shell_ok(TRAIN "--set checkpoint.every=4 --set checkpoint.keep=9");
}

json_t *audit_json(int status, const char *arguments)
{
    ShellRun run = shell_run("minx-audit %s --json", arguments);
    cr_assert_eq(run.status, status, "%s gave %d: %s%s", run.command, run.status, run.out, run.err);
    return json_parse_or_fail(run.out);
}

void bit_flip(const char *path, int64_t bit)
{
    Text text = text_get(path);
    text.bytes[bit / 8] = (char)(text.bytes[bit / 8] ^ 1 << bit % 8);
    bytes_put(path, text.bytes, text.size);
}

static void key_put(json_t *object, const char *key, json_t *value)
{
    cr_assert_eq(value ? json_object_set_new(object, key, value) : json_object_del(object, key), 0, "%s", key);
}

void line_edit(const char *run, int64_t step, const char *key, json_t *value)
{
    const char *path = path_join(test_pool(), run, "metrics.jsonl");
    const char *edited = "";
    for (char *rest = text_get(path).bytes; rest && *rest;) {
        const char *text = strsep(&rest, "\n");
        json_t *line = json_parse_or_fail(text);
        if (INTEGER_AT(line, "step") == step) {
            key_put(line, key, value);
            text = json_format(test_pool(), line, 0);
        }
        edited = pool_format(test_pool(), "%s%s\n", edited, text);
    }
    text_put(path, edited);
}

void manifest_rewrite(const char *checkpoint, json_t *manifest)
{
    const char *zeros = pool_format(test_pool(), "%064d", 0);
    json_object_del(manifest, "self_sha256");
    json_object_set_new(manifest, "self_sha256", json_string(zeros));
    char *text = pool_format(test_pool(), "%s\n", json_format(test_pool(), manifest, JSON_INDENT(2)));
    memcpy(strrchr(text, '"') - 64, sha256_of(text, (int64_t)strlen(text)).hex, 64);
    text_put(path_join(test_pool(), checkpoint, "manifest.json"), text);
}

void manifest_edit(const char *checkpoint, const char *path, json_t *value)
{
    const char *file = path_join(test_pool(), checkpoint, "manifest.json");
    json_t *manifest = json_read_or_fail(file);
    const char *dot = strrchr(path, '.');
    key_put(dot ? json_at(manifest, pool_strndup(test_pool(), path, (size_t)(dot - path))) : manifest,
            dot ? dot + 1 : path, value);
    manifest_rewrite(checkpoint, manifest);
}

json_t *json_find_item(const json_t *list, const char *key, const char *text)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *found = json_string_value(json_object_get(json_array_get(list, i), key));
        if (found && strcmp(found, text) == 0)
            return json_array_get(list, i);
    }
    return NULL;
}

const char *folder_state(const char *folder)
{
    return shell_ok("find %s -printf '%%p %%T@ %%C@\\n' -type f -exec sha256sum {} + | sort", folder).out;
}

int64_t random_case_count(int64_t usual)
{
    const char *asked = getenv("MINX_TEST_DRAWS");
    return asked ? strtoll(asked, NULL, 10) : usual;
}

json_t *value_nudge(Rng *rng, const json_t *value)
{
    if (json_is_boolean(value))
        return json_boolean(json_is_false(value));
    if (json_is_integer(value))
        return json_integer(json_integer_value(value) + 1);
    if (json_is_real(value))
        return json_real(nextafter(json_real_value(value), rng_one_in(rng, 2) ? INFINITY : -INFINITY));
    char *digits = pool_format(test_pool(), "%s", json_string_value(value));
    char *digit = digits + rng_integer(rng, 0, (int64_t)strlen(digits) - 1);
    *digit = *digit == '0' ? '1' : '0';
    return json_string(digits);
}

const char *coverage_text(json_t *result, const char *key)
{
    return json_format(test_pool(), json_at(result, key), 0);
}
