/* Reading and writing YAML. */
#include "core/config/yaml.h"

#include <stdio.h>

#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(yaml);

static bool document_read(const char *text)
{
    Node *root = NULL;
    text_put("r.yaml", text);
    return yaml_read(test_pool(), "r.yaml", &root, test_error());
}

static void expect_same(const Node *node, const char *json)
{
    cr_expect(json_equal(json_own(test_pool(), json_from_node(node)), json_own(test_pool(), json_loads(json, 0, NULL))),
              "expected %s", json);
}

Test(yaml, merged_keys_yield_to_a_maps_own)
{
    expect_same(yaml_of("a: &a {x: 1, y: 2}\nb: &b {y: 3, z: 4}\nc: {x: 5, <<: [*a, *b]}")->children[2],
                "{\"x\":5,\"y\":2,\"z\":4}");
}

Test(yaml, setting_one_use_of_an_anchor_leaves_the_other)
{
    Node *root = yaml_of("list: [&a {x: 1}, *a]");
    ASSERT_OK(node_set(test_pool(), root, "list.1.x", yaml_of("2"), test_error()));
    ASSERT_OK(node_set(test_pool(), root, "list[2].y.z", yaml_of("3"), test_error()));
    expect_same(root, "{\"list\":[{\"x\":1},{\"x\":2},{\"y\":{\"z\":3}}]}");
    expect_refused(node_set(test_pool(), root, "list.7.x", yaml_of("2"), test_error()), "list is a list of 3");
    expect_refused(node_set(test_pool(), root, "list.0.x.y", yaml_of("2"), test_error()),
                   "list[0].x is a single value");
}

Test(yaml, mistakes_name_their_line)
{
    expect_refused(document_read("a: 1\nb: 2\na: 3\n"), "r.yaml:3: the key 'a' is repeated (first on line 1)");
    expect_refused(document_read("a:\n\tb: 2\n"), "indent with spaces, not tabs");
    expect_refused(document_read("```yaml\na: 1\n```\n"), "remove the ``` lines");
    expect_refused(document_read("a:\xc2\xa0x\nb: 2\n"), "no-break spaces");
    expect_refused(document_read("a: 1\nb: [1, 2\n"), "from line 2");
    expect_refused(document_read("a: 1\nb: *c\n"), "r.yaml:2: *c names no earlier anchor");
    expect_refused(document_read("a: 1\n---\na: 2\n"), "r.yaml:3:");
}

Test(yaml, the_standard_tags_are_obeyed)
{
    expect_same(yaml_of("!!map {a: !!str 1, b: !!int '2', c: !!float 3, d: !!bool Yes, e: !!null '', f: ! null, "
                        "g: !!seq [!!str ], !!merge '<<': {h: !<tag:yaml.org,2002:str> true}}"),
                "{\"a\":\"1\",\"b\":2,\"c\":3.0,\"d\":true,\"e\":null,\"f\":\"null\",\"g\":[\"\"],\"h\":\"true\"}");
    expect_same(yaml_of("[&a !!str 1, *a, !!int 1e3]"), "[\"1\",\"1\",1000]");
}

Test(yaml, unknown_tags_variables_and_octals_are_refused)
{
    static const struct {
        const char *document, *error;
    } cases[] = {
        {"a: 1\noutput: !ENV ${OUT}/x", "r.yaml:2: the tag !ENV is not supported"},
        {"a: !include [b.yaml]", "the tag !include"},
        {"!Recipe\na: 1", "r.yaml:1: the tag !Recipe"},
        {"!key a: 1", "the tag !key"},
        {"a: !!python/tuple [1, 2]", "the tag !!python/tuple"},
        {"a: !!binary aGk=", "the tag !!binary"},
        {"a: !!set {b}", "the tag !!set"},
        {"a: 1\n--- !end", "the tag !end"},
        {"%TAG !! tag:example.com,2000:\n---\na: !!int 1", "the tag tag:example.com,2000:int"},
        {"a: !!int 1.5", "does not fit its tag !!int"},
        {"a: !!null x", "does not fit its tag !!null"},
        {"a: !!str [x]", "does not fit its tag !!str"},
        {"a: !!map [x]", "does not fit its tag !!map"},
        {"output: ${OUT}/x", "'${OUT}/x' names a variable"},
        {"%YAML 1.1\n---\nseed: 010", "r.yaml:3: in YAML 1.1, 010 is an octal number"},
        {"a: &x 1\nb: &x [*x]", "r.yaml:2: *x stands inside the value that it names"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refused(document_read(cases[i].document), cases[i].error);
    expect_same(yaml_of("['${OUT}', 010]"), "[\"${OUT}\",10]");
}

Test(yaml, depth_and_expansion_are_limited)
{
    char deep[100001] = {0};
    expect_refused(document_read(memset(deep, '[', sizeof deep - 1)), "nested more than 64");
    const char *text = "- &a0 [x, x]\n";
    for (int i = 1; i < 40; i++)
        text = pool_format(test_pool(), "%s- &a%d [*a%d, *a%d]\n", text, i, i - 1, i - 1);
    expect_refused(document_read(text), "more than 200000 values");
}

Test(yaml, a_repeated_anchor_names_its_latest_value)
{
    expect_same(yaml_of("[&a 1, *a, &a 2, *a]"), "[1,1,2,2]");
    expect_same(yaml_of("[&a [&a 1], *a]"), "[[1],1]");
}

Test(yaml, merged_keys_count_towards_a_maps_limit)
{
    FILE *file = fopen("merged.yaml", "w");
    fputs("<<:\n", file);
    for (int i = 0; i <= 10000; i++)
        fprintf(file, "%c k%d: 1\n", i % 1000 ? ' ' : '-', i);
    cr_assert(fclose(file) == 0);
    Node *map = NULL;
    expect_refused(yaml_read(test_pool(), "merged.yaml", &map, test_error()), "a map has more than 10000 keys");
}

static json_t *value_random(Rng *rng, int depth)
{
    enum { STRING, INTEGER, REAL, LIST, MAP };
    static const char *const texts[] = {"plain", "",         "null", "1e3", "true",     "a: b", "# c",
                                        "*d",    " \"e\"\n", "<<",   "~",   "\xc3\xa9", "${f}"};
    int64_t last_kind = depth < 3 ? MAP : REAL;
    int64_t kind = depth == 0 ? MAP : rng_integer(rng, STRING, last_kind);
    if (kind == STRING)
        return json_string(texts[rng_integer(rng, 0, COUNT_OF(texts) - 1)]);
    if (kind == INTEGER)
        return json_integer(rng_integer(rng, -GIB * GIB, GIB * GIB));
    if (kind == REAL)
        return json_real(rng_uniform(rng, -1e-3, 1e-3));
    json_t *value = kind == LIST ? json_array() : json_object();
    for (int64_t count = rng_integer(rng, 0, 4); count > 0; count--) {
        const char *key = texts[rng_integer(rng, 0, COUNT_OF(texts) - 1)];
        json_t *child = value_random(rng, depth + 1);
        ASSERT((kind == LIST ? json_array_append_new(value, child) : json_object_set_new(value, key, child)) == 0);
    }
    return value;
}

Test(yaml, what_is_written_reads_back)
{
    for (int seed = 0; seed < 100; seed++) {
        Rng rng = rng_create("yaml", seed);
        json_t *value = json_own(test_pool(), value_random(&rng, 0));
        Node *yaml = NULL;
        Node *json = NULL;
        ASSERT_OK(yaml_write("v.yaml", value, test_error()) && yaml_read(test_pool(), "v.yaml", &yaml, test_error()));
        ASSERT_OK(json_write("v.json", value, test_error()) && json_read(test_pool(), "v.json", &json, test_error()));
        cr_assert(json_equal(json_own(test_pool(), json_from_node(yaml)), value), "seed %d", seed);
        cr_assert(json_equal(json_own(test_pool(), json_from_node(json)), value), "seed %d", seed);
    }
}
