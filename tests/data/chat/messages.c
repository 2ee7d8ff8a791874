/* Messages in the shapes that people write reach a template as they were meant, or are refused. */
#include "data/chat/messages.h"

#include "core/config/json.h"
#include "tests/support/suite.h"

SUITE(messages);

#define EACH "{% for m in messages %}"
#define CALLS "{% for c in m.tool_calls %}"
#define END "{% endfor %}"
#define THREE_ROLES \
    EACH "{% if m.role in ['system', 'user', 'assistant'] %}{{ m.role }}:{{ m.content }};{% endif %}" END
#define WITH_CALLS                                                                      \
    "{{ tools | tojson if tools else '' }}" EACH "{{ m.role + ':' + m.content }}" CALLS \
    "{{ c.function.name }}{{ c.function.arguments | tojson }}" END ";" END
#define USER "{`role`: `user`, `content`: `A`}"
#define CALLING(arguments) \
    "{`role`: `assistant`, `content`: null, `tool_calls`: [{`function`: {`name`: `f`, `arguments`: " arguments "}}]}"

/* Parses JSON that has ` for the quotation mark. */
static json_t *json_of(const char *text)
{
    char *copy = pool_format(test_pool(), "%s", text);
    for (char *quote = strchr(copy, '`'); quote; quote = strchr(quote, '`'))
        *quote = '"';
    json_t *value = json_loads(copy, JSON_DECODE_ANY, NULL);
    cr_assert(value, "%s", copy);
    return json_own(test_pool(), value);
}

/* Returns the rendered text, or else the error's message. */
static const char *render_with(Tokenizer tokenizer, const char *turns, const char *tools)
{
    ChatFormat format;
    Chat chat = {.messages = json_of(pool_format(test_pool(), "[%s]", turns)), .tools = tools ? json_of(tools) : NULL};
    json_t *before = json_own(test_pool(), json_deep_copy(chat.messages));
    json_t *given = chat.messages;
    Text text;
    bool ok = chat_format_open(test_pool(), &tokenizer, "t", &format, test_error()) &&
              messages_normalize(test_pool(), &format, false, &chat, test_error()) &&
              messages_render(test_pool(), &format, &chat, &text, test_error());
    cr_expect(json_equal(given, before), "the caller's messages were changed");
    return ok ? text.bytes : test_error()->message;
}

static Tokenizer tokenizer_with_template(const char *source)
{
    Tokenizer tokenizer;
    ASSERT_OK(tokenizer_open(test_pool(), TOKENIZER_BYTES, &tokenizer, test_error()));
    tokenizer.chat_template = source;
    return tokenizer;
}

static const char *render(const char *source, const char *turns)
{
    return render_with(tokenizer_with_template(source), turns, NULL);
}

static void expect_error(const char *message, const char *fragment)
{
    cr_expect(strstr(message, fragment), "expected '%s' in: %s", fragment, message);
}

Test(messages, role_aliases_are_normalized_unless_the_template_knows_them)
{
    const char *turns = "{`role`: `developer`, `content`: `S`}, {`role`: `human`, `content`: `A`}, {`role`: `GPT`, "
                        "`content`: `B`}, {`role`: `User`, `content`: `C`}";
    cr_expect_str_eq(render(THREE_ROLES, turns), "system:S;user:A;assistant:B;user:C;");
    cr_expect_str_eq(render(EACH "{{ '!' if m.role in ['developer', 'critic'] }}{{ m.role }}:{{ m.content }};" END,
                            "{`role`: `developer`, `content`: `S`}, {`role`: `critic`, `content`: `A`}"),
                     "!developer:S;!critic:A;");
    expect_error(render(WITH_CALLS, USER ", {`role`: `narrator`, `content`: `B`}"),
                 "messages[1] has the unknown role \"narrator\"");
    expect_error(render(WITH_CALLS, "{`role`: `\\u001b[2J`, `content`: `B`}"), "role \"\\u001B[2J\"");
    expect_error(render(WITH_CALLS, "`A`"), "messages[0] must be an object");
}

Test(messages, content_comes_as_a_string_or_in_parts_as_the_template_takes_it)
{
    const char *parts =
        "{`role`: `user`, `content`: [{`type`: `text`, `text`: `A`, `image`: null}, {`type`: `text`, `text`: `B`}]}";
    const char *only_parts = EACH "{% for p in m.content %}({{ p.text }})" END END;
    cr_expect_str_eq(render(THREE_ROLES, parts), "user:A\nB;");
    cr_expect_str_eq(render(only_parts, parts), "(A)(B)");
    cr_expect_str_eq(render(only_parts, USER), "(A)");
    expect_error(render(only_parts, "{`role`: `user`, `content`: [{`type`: `image`}]}"), "parts of the type text");
    expect_error(render(THREE_ROLES, "{`role`: `user`, `content`: 3}"), "messages[0].content must be a string");
    cr_expect_str_eq(render(WITH_CALLS, "{`role`: `tool`, `content`: {`ok`: true, `n`: [1, 2.5]}}"),
                     "tool:{\"ok\": true, \"n\": [1, 2.5]};");
}

Test(messages, null_is_absent_and_json_in_a_string_is_parsed_once)
{
    cr_expect_str_eq(render(WITH_CALLS, "{`role`: `user`, `content`: `A`, `tool_calls`: null}," CALLING("{`a`: 1}")),
                     "user:A;assistant:f{\"a\": 1};");
    cr_expect_str_eq(render(WITH_CALLS, CALLING("`{\\`a\\`:\\`[1]\\`}`") "," CALLING("``")),
                     "assistant:f{\"a\": \"[1]\"};assistant:f{};");
    cr_expect_str_eq(render(WITH_CALLS, "{`role`: `assistant`, `function_call`: {`name`: `f`, `arguments`: `{}`}}"),
                     "assistant:f{};");
    cr_expect_str_eq(render_with(tokenizer_with_template(WITH_CALLS), USER, "`[{\\`name\\`: \\`f\\`}]`"),
                     "[{\"name\": \"f\"}]user:A;");
    expect_error(render(WITH_CALLS, CALLING("`{'a': 1}`")),
                 "messages[0].tool_calls[0].function.arguments is a string that does not hold JSON");
    expect_error(render(WITH_CALLS, CALLING("[1]")), "arguments must be an object");
    expect_error(render(WITH_CALLS, "{`role`: `assistant`, `tool_calls`: [3]}"), "tool_calls[0] must be an object");
    expect_error(render_with(tokenizer_with_template(WITH_CALLS), USER, "[3]"), "tools[0] must be an object");
}

Test(messages, a_template_that_prints_arguments_as_they_are_gets_json)
{
    const char *source = EACH "{% if m.content is none %}" CALLS "{{ c.function.arguments }}" END
                              "{% else %}{{ m.content }}{% endif %}" END;
    cr_expect_str_eq(render(source, USER "," CALLING("{`a`: true}") "," CALLING("`{\\`a\\`:1}`")),
                     "A{\"a\": true}{\"a\":1}");
}

Test(messages, a_dropped_message_is_refused_unless_the_template_strips_it_on_purpose)
{
    expect_error(render(THREE_ROLES, USER "," CALLING("{}")), "this template does not render tool calls");
    expect_error(render(THREE_ROLES, USER ", {`role`: `tool`, `content`: `user`}"),
                 "does not render messages[1], whose role is tool");
    expect_error(render(EACH "{{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls }}" END,
                        "{`role`: `assistant`, `tool_calls`: [{`name`: `f`}, {`name`: `f`}]}"),
                 "does not render messages[0].tool_calls[1]");
    cr_expect_str_eq(render(EACH "{{ m.content.split('</think>')[-1] | trim }};" END,
                            "{`role`: `user`, `content`: ` `}, {`role`: `assistant`, `content`: `<think>so</think>`, "
                            "`reasoning_content`: `so`}"),
                     ";;");
}

Test(messages, a_list_inside_a_call_is_not_taken_for_more_calls)
{
    const char *first_only = EACH "{{ m.content }}{{ m.tool_calls[0] | tojson if m.tool_calls }}" END;
    expect_error(render(first_only, "{`role`: `assistant`, `tool_calls`: [{`function`: {`name`: `f`, `function`: "
                                    "[{`name`: `a`}, {`name`: `b`}, {`name`: `c`}]}}, {`name`: `g`}]}"),
                 "does not render messages[0].tool_calls[1]");
}

Test(messages, the_tool_use_template_is_chosen_only_with_tools_and_works_without)
{
    Tokenizer tokenizer = tokenizer_with_template(THREE_ROLES);
    tokenizer.tool_use_template = "{% for t in tools %}{{ t.name }}!" END THREE_ROLES;
    cr_expect_str_eq(render_with(tokenizer, USER, "[{`name`: `f`}]"), "f!user:A;");
    cr_expect_str_eq(render_with(tokenizer, USER, "null"), "user:A;");
    cr_expect_str_eq(render(tokenizer.tool_use_template, USER), "user:A;");
}

Test(messages, chatml_writes_tools_calls_and_reasoning)
{
    const char *source = chat_template_builtin("chatml");
    cr_expect_str_eq(render(source, USER), "<|im_start|>user\nA<|im_end|>\n");
    cr_expect_str_eq(
        render_with(tokenizer_with_template(source),
                    "{`role`: `system`, `content`: `S`}," CALLING(
                        "{`a`: 1}") ", {`role`: `assistant`, `content`: `B`, `reasoning_content`: `so`}",
                    "[{`name`: `f`}]"),
        "<|im_start|>system\nS\n\n<tools>\n{\"name\": \"f\"}\n</tools><|im_end|>\n"
        "<|im_start|>assistant\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call><|im_end|>\n"
        "<|im_start|>assistant\n<think>\nso\n</think>\n\nB<|im_end|>\n");
    cr_expect_str_eq(render(source, "{`role`: `assistant`, `content`: `B`, `reasoning`: `so`},"
                                    "{`role`: `assistant`, `content`: `C`, `thinking`: `hm`}," USER),
                     "<|im_start|>assistant\n<think>\nso\n</think>\n\nB<|im_end|>\n"
                     "<|im_start|>assistant\n<think>\nhm\n</think>\n\nC<|im_end|>\n<|im_start|>user\nA<|im_end|>\n");
}
