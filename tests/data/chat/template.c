/* Chat templates render as in Jinja2, and stay within their limits. The expected texts come from Jinja2, through
 * generate.py. */
#include "data/chat/template.h"

#include <pthread.h>

#include "core/math/rng.h"
#include "core/text.h"
#include "tests/support/suite.h"

SUITE(chat);

#define FIXTURES SOURCE_FOLDER "/tests/fixtures/templates/"

static json_t *fixture_load(const char *path)
{
    return json_own(test_pool(), json_load_file(path, JSON_ALLOW_NUL, NULL));
}

/* Returns a conversation of the fixtures, with the special tokens and the time that generate.py uses. */
static Chat chat_stored(const char *name)
{
    json_t *conversation = json_object_get(fixture_load(FIXTURES "conversations.json"), name);
    cr_assert_not_null(conversation, "no conversation '%s'", name);
    return (Chat){
        .messages = json_object_get(conversation, "messages"),
        .add_generation_prompt = json_is_true(json_object_get(conversation, "add_generation_prompt")),
        .special_tokens = json_own(test_pool(), json_pack("{ssss}", "bos_token", "<s>", "eos_token", "</s>")),
        .variables = json_object_get(conversation, "variables"),
        .now = timegm(&(struct tm){.tm_sec = 7, .tm_min = 6, .tm_hour = 5, .tm_mday = 4, .tm_mon = 2, .tm_year = 125}),
    };
}

static Chat chat_with(json_t *variables)
{
    return (Chat){.messages = json_own(test_pool(), json_array()), .variables = json_own(test_pool(), variables)};
}

static bool source_render(const char *source, Chat chat, Text *text)
{
    const ChatTemplate *compiled = NULL;
    return chat_template_compile(test_pool(), source, "chat.jinja", &compiled, test_error()) &&
           chat_render(test_pool(), compiled, &chat, text, test_error());
}

static const char *rendered(const char *source, Chat chat)
{
    Text text;
    ASSERT_OK(source_render(source, chat, &text));
    return text.bytes;
}

static void expect_source_refused(const char *source, const char *fragment)
{
    Text text;
    expect_refused(source_render(source, chat_stored("one question"), &text), fragment);
}

static const char *repeated(const char *before, const char *middle, const char *after, int count)
{
    char *text = POOL_NEW(test_pool(), char, count *(strlen(before) + strlen(after)) + strlen(middle) + 1);
    char *end = text;
    for (int i = 0; i < count; i++)
        end = stpcpy(end, before);
    end = stpcpy(end, middle);
    for (int i = 0; i < count; i++)
        end = stpcpy(end, after);
    return text;
}

/* `expected` is null where Jinja2 refuses. */
static void expect_as_jinja2(const char *source, Chat chat, const json_t *expected)
{
    Text text;
    bool ok = source_render(source, chat, &text);
    const char *got = ok ? text.bytes : test_error()->message;
    if (json_is_null(expected))
        cr_expect(!ok && text_starts_with(text_of(got), "chat.jinja:"), "%s\nshould be refused, and gave: %s", source,
                  got);
    else
        cr_expect(ok && strcmp(got, json_string_value(expected)) == 0, "%s\nshould give: %s\nand gave:    %s", source,
                  json_string_value(expected), got);
}

Test(chat, templates_in_the_styles_of_models_render_as_in_jinja2)
{
    const char *file = NULL;
    const char *conversation = NULL;
    json_t *outputs = NULL;
    json_t *expected = NULL;
    json_t *models = json_object_get(fixture_load(FIXTURES "expected.json"), "models");
    cr_assert_geq(json_object_size(models), 4);
    json_object_foreach (models, file, outputs)
        json_object_foreach (outputs, conversation, expected)
            expect_as_jinja2(text_get(path_join(test_pool(), FIXTURES, file)).bytes, chat_stored(conversation),
                             expected);
}

Test(chat, the_language_behaves_as_in_jinja2)
{
    const char *source = NULL;
    json_t *expected = NULL;
    json_t *cases = json_object_get(fixture_load(FIXTURES "expected.json"), "cases");
    Chat chat = chat_stored("one tool call");
    cr_assert_geq(json_object_size(cases), 100);
    json_object_foreach (cases, source, expected)
        expect_as_jinja2(source, chat, expected);
}

Test(chat, errors_name_the_line_and_the_cause)
{
    static const struct {
        const char *source, *error;
    } cases[] = {
        {"a\r\n{#\n#}\n{{ 'b\nc' | trimm }}", "chat.jinja:5: unknown filter 'trimm'; did you mean 'trim'?"},
        {"{% if true %}\n{{ 1 is prime }}{% endif %}", "chat.jinja:2: unknown test 'prime'"},
        {"\n{% call m() %}{% endcall %}", "chat.jinja:2: expected one of the tags if, for,"},
        {"\n{% for m in messages recursive %}{% endfor %}", "chat.jinja:2: expected '%}', not 'recursive'"},
        {"{% if true %}\n{% for m in messages %}\n{% endif %}", "chat.jinja:3: expected 'endfor', not 'endif'"},
        {"\n{% if true %}a\n\n", "chat.jinja:2: this block never ends"},
        {"\n{{ 1 +\n2", "chat.jinja:2: this tag never ends"},
        {"\n{{ \u201ca\u201d }}", "chat.jinja:2: unexpected character '\u201c'"},
        {"\ncaf\xe9", "chat.jinja:2: this is not UTF-8"},
        {"{{ 'a' +\n'b' +\nmessages[0].name }}", "chat.jinja:2: 'name' is undefined"},
        {"\n{{ raise_exception('Say %s ' ~ messages[0].content) }}",
         "chat.jinja:2: the template refuses this conversation: Say %s Hello"},
        {"{{ 2 ** 63 }}", "does not fit in 64 bits"},
        {"{{ (-9223372036854775807 - 1) // -1 }}", "does not fit in 64 bits"},
        {"{{ '%x' % 1 }}", "not supported"},
        {"{{ messages | select }}", "a generator cannot be written as text; add '| list'"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_source_refused(cases[i].source, cases[i].error);
}

Test(chat, malformed_conversations_are_refused)
{
    Text text;
    json_t *words = json_own(test_pool(), json_pack("[{}s]", "hello"));
    expect_refused(source_render("", (Chat){0}, &text), "messages must be a list");
    expect_refused(source_render("", (Chat){words}, &text), "messages[1] must be an object");
    expect_refused(source_render("", chat_with(json_array()), &text), "variables must be an object");
}

Test(chat, variables_override_tokens_but_not_the_conversation)
{
    Chat chat = chat_stored("one question");
    chat.variables =
        json_own(test_pool(), json_pack("{sssisi}", "bos_token", "^", "messages", 0, "add_generation_prompt", 0));
    cr_expect_str_eq(rendered("{{ bos_token ~ messages[0].content ~ add_generation_prompt ~ eos_token }}", chat),
                     "^HelloTrue</s>");
}

Test(chat, size_and_nesting_are_limited)
{
    expect_source_refused(repeated("a", "a", "", MIB), "at most 1.0 MiB");
    expect_source_refused(repeated("{% if true %}", "", "{% endif %}", 101), "nest more than 100 deep");
    static const struct {
        const char *before, *after, *limit;
    } nests[] = {
        {"(", ")", "100"},           {"[", "]", "100"},  {"-", "", "100"},     {"not ", "", "100"},
        {"1 if 1 else ", "", "100"}, {"", "+1", "2000"}, {"", "|abs", "2000"}, {"", " if 1", "2000"},
    };
    for (int i = 0; i < COUNT_OF(nests); i++)
        expect_source_refused(
            pool_format(test_pool(), "{{ %s }}", repeated(nests[i].before, "1", nests[i].after, 5000)),
            pool_format(test_pool(), "nest more than %s deep", nests[i].limit));
    cr_expect_str_eq(rendered(repeated("{% if true %}", "a", "{% endif %}", 100), chat_with(json_object())), "a");
}

static void *recursions_refuse(void *unused)
{
    static const char *const uses[] = {"n.x",           "n.x | tojson", "n.x == n.x",
                                       "[n.x] < [n.x]", "m()",          "'a' | map(*['map'] * 9000)"};
    const char *setting =
        "{% macro m() %}{% for i in [1] if m() %}{% endfor %}{% endmacro %}{% set n = namespace(x=1) %}"
        "{% for i in range(5000) %}{% set n.x = [n.x] %}{% endfor %}";
    for (int i = 0; i < COUNT_OF(uses); i++)
        expect_source_refused(pool_format(test_pool(), "%s{{ %s }}", setting, uses[i]), "nest more than 2000 deep");
    expect_source_refused("{% set n = namespace(loop={'length': 1}) %}"
                          "{% for i in range(9000) if n.loop.length %}{% set n.loop = loop %}{% endfor %}",
                          "nest more than 2000 deep");
    return NULL;
}

Test(chat, endless_recursion_and_deep_values_are_refused_within_the_stated_stack)
{
    pthread_t thread;
    pthread_attr_t attributes;
    ASSERT(pthread_attr_init(&attributes) == 0);
#ifndef __SANITIZE_ADDRESS__ /* which pads every frame */
    ASSERT(pthread_attr_setstacksize(&attributes, 2 * MIB) == 0);
#endif
    ASSERT(pthread_create(&thread, &attributes, recursions_refuse, NULL) == 0 && pthread_join(thread, NULL) == 0);
    pthread_attr_destroy(&attributes);
}

Test(chat, steps_memory_and_output_are_limited)
{
    Text text;
    Chat chat = chat_stored("one question");
    chat.max_steps = 1000000;
    static const char *const slow[] = {
        "{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}",
        "{% set n = namespace(x=1) %}{% for i in range(60) %}{% set n.x = [n.x, n.x] %}{% endfor %}{{ n.x == n.x }}",
        "{{ ('a' * 20000).rfind('a' * 10000 ~ 'b') }}",
    };
    for (int i = 0; i < COUNT_OF(slow); i++)
        expect_refused(source_render(slow[i], chat, &text), "more than 1,000,000 steps");
    expect_source_refused("{{ ('a' * 100000 * 100 * 30) | length }}", "more than 512.0 MiB of memory");
    expect_source_refused("{% set a = 'a' * 100000 %}{% for i in range(700) %}{{ a }}{% endfor %}",
                          "more than 64.0 MiB");
}

/* If their temporary values were never freed, these loops would far exceed the limit on memory. */
Test(chat, long_conversations_render_in_little_memory_and_few_steps)
{
    enum { TURNS = 5000 };
    Chat chat = chat_with(json_object());
    const char *content = repeated("h\u00e9llo, world ", "!", "", 70);
    for (int i = 0; i < TURNS; i++)
        json_array_append_new(chat.messages,
                              json_pack("{ssss}", "role", i % 2 ? "assistant" : "user", "content", content));
    const char *gathering =
        "{% set n = namespace(text='', seen=[]) %}{% for m in messages %}"
        "{% set n.text = n.text + m.content %}{% set n.seen = n.seen + [m] %}"
        "{% for later in range(messages | length) %}{% set n.role = m.role %}{% break %}{% endfor %}"
        "{% endfor %}{{ n.text if n.seen == messages }}";
    cr_expect_eq(strlen(rendered(gathering, chat)), TURNS * strlen(content));
    chat.max_steps = 20000000;
    cr_expect_gt(strlen(rendered(text_get(FIXTURES "qwen3.jinja").bytes, chat)), TURNS * strlen(content));
}

static const char *text_random(Rng *rng, int min_pieces, int max_pieces)
{
    static const char *const pieces[] = {"a",  "b", " ",  "\n",   "\u00e9", "\U0001f642", "\u3000",
                                         "\"", "'", "\\", "\x01", "{{",     "%}",         "%s"};
    const char *text = "";
    for (int64_t count = rng_integer(rng, min_pieces, max_pieces); count > 0; count--)
        text = pool_format(test_pool(), "%s%s", text, pieces[rng_integer(rng, 0, COUNT_OF(pieces) - 1)]);
    return text;
}

Test(chat, any_text_stays_text_through_operations_that_undo_each_other)
{
    static const char *const identities[] = {
        "{{ s }}",
        "{{ s[:i] + s[i:] }}",
        "{{ s[::-1] | reverse }}",
        "{% for k in range(s | length) %}{{ s[k - s | length] }}{% endfor %}",
        "{{ s.split(t, i) | join(t) }}",
        "{{ t.join(s.rsplit(t, i)) }}",
        "{{ s.rpartition(t) | join }}",
        "{{ s.replace(t, '#').replace('#', t) }}",
        "{{ s.splitlines(true) | join }}",
        "{{ s[:s.find(t)] ~ t ~ s.split(t, 1)[1] if t in s else s }}",
        "{{ '%s' % s }}",
        "{{ '{}'.format(s) }}",
    };
    for (int seed = 0; seed < 300; seed++) {
        Rng rng = rng_create("chat text", seed);
        const char *text = text_random(&rng, 0, 12);
        const char *part = text_random(&rng, 1, 2);
        Chat chat = chat_with(json_pack("{sssssi}", "s", text, "t", part, "i", (int)rng_integer(&rng, -15, 15)));
        for (int i = 0; i < COUNT_OF(identities); i++)
            cr_assert_str_eq(rendered(identities[i], chat), text, "seed %d: %s", seed, identities[i]);
    }
}

static json_t *json_random(Rng *rng, int depth)
{
    enum { INTEGER, STRING, REAL, NONE, LIST, DICT };
    /* Dicts are twice as likely as the rest, and depth 0 has only scalars. */
    int64_t kind = rng_integer(rng, INTEGER, depth ? DICT + 1 : NONE);
    if (kind == INTEGER)
        return json_integer(rng_integer(rng, -999, 999));
    if (kind == STRING)
        return json_string(text_random(rng, 0, 5));
    if (kind == REAL)
        return json_real(ldexp(rng_uniform(rng, -1, 1), (int)rng_integer(rng, -90, 90)));
    if (kind == NONE)
        return json_null();
    json_t *json = kind == LIST ? json_array() : json_object();
    for (int64_t count = rng_integer(rng, 0, 4); count > 0; count--) {
        json_t *child = json_random(rng, depth - 1);
        if (kind == LIST)
            ASSERT(json_array_append_new(json, child) == 0);
        else
            ASSERT(json_object_set_new(json, text_random(rng, 0, 3), child) == 0);
    }
    return json;
}

Test(chat, any_value_reads_back_from_its_json_and_from_its_printed_form)
{
    for (int seed = 0; seed < 300; seed++) {
        Rng rng = rng_create("chat values", seed);
        json_t *value = json_pack("[o]", json_random(&rng, 3));
        Chat chat = chat_with(json_pack("{so}", "v", value));
        const char *json = rendered(seed % 2 ? "{{ v | tojson }}" : "{{ v | tojson(true, 2, sort_keys=true) }}", chat);
        cr_assert(json_equal(json_own(test_pool(), json_loads(json, 0, NULL)), value), "seed %d: %s", seed, json);
        const char *comparison = pool_format(test_pool(), "{{ v == %s }}", rendered("{{ v }}", chat));
        cr_assert_str_eq(rendered(comparison, chat), "True", "seed %d: %s", seed, comparison);
    }
}

Test(chat, a_damaged_template_gives_valid_text_or_an_error_with_its_line)
{
    const char *sources[] = {text_get(FIXTURES "qwen3.jinja").bytes, text_get(FIXTURES "minimax.jinja").bytes};
    Chat chat = chat_stored("one tool call");
    for (int seed = 0; seed < 400; seed++) {
        Rng rng = rng_create("chat damage", seed);
        const char *source = sources[seed % 2];
        int damage_at = (int)rng_integer(&rng, 0, (int64_t)strlen(source) - 8);
        const char *rest = source + damage_at + rng_integer(&rng, 0, 8);
        Text text;
        if (source_render(pool_format(test_pool(), "%.*s%s%s", damage_at, source, text_random(&rng, 0, 1), rest), chat,
                          &text))
            cr_assert_str_eq(text_repair_utf8(test_pool(), text).bytes, text.bytes, "seed %d", seed);
        else
            expect_refused(false, "chat.jinja:");
    }
}

typedef struct {
    const ChatTemplate *compiled;
    Chat chat;
    const char *expected;
    int matches;
} Renderer;

enum { RENDERINGS = 2000 };

static void *renderer_run(void *task)
{
    Renderer *renderer = task;
    for (int i = 0; i < RENDERINGS; i++) {
        Pool pool = {0};
        Text text;
        bool ok = chat_render(&pool, renderer->compiled, &renderer->chat, &text, &(Error){0});
        if (ok && strcmp(text.bytes, renderer->expected) == 0)
            renderer->matches++;
        pool_free(&pool);
    }
    return NULL;
}

Test(chat, threads_share_a_compiled_template)
{
    const ChatTemplate *compiled = NULL;
    ASSERT_OK(chat_template_compile(test_pool(), "{{ 'thread' ' ' + name }}", "chat.jinja", &compiled, test_error()));
    Renderer renderers[4];
    pthread_t threads[COUNT_OF(renderers)];
    for (int i = 0; i < COUNT_OF(renderers); i++) {
        const char *expected = pool_format(test_pool(), "thread %d", i);
        renderers[i] =
            (Renderer){compiled, chat_with(json_pack("{ss}", "name", expected + strlen("thread "))), expected};
        ASSERT(pthread_create(&threads[i], NULL, renderer_run, &renderers[i]) == 0);
    }
    for (int i = 0; i < COUNT_OF(renderers); i++)
        cr_expect(pthread_join(threads[i], NULL) == 0 && renderers[i].matches == RENDERINGS, "thread %d", i);
}
