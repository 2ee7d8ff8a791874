/* The loss mask follows from a conversation's structure, whatever shape its template has. */
#include "core/buffer.h"
#include "core/config/json.h"
#include "core/math/rng.h"
#include "data/chat/messages.h"
#include "data/loss_mask/sft.h"
#include "data/loss_mask/token_cursor.h"
#include "tests/data/support/masked_text.h"

SUITE(loss_mask);

#define EACH "{% for m in messages %}"
#define CALLS "{% for c in m.tool_calls %}"
#define END "{% endfor %}"
#define GENERATION_PROMPT(text) "{% if add_generation_prompt %}{{ '" text "' }}{% endif %}"
#define CHATML_OPEN "{{ '<|im_start|>' + m.role + '\\n' }}"
#define CHATML_CLOSE "{{ '<|im_end|>\\n' }}"
#define CHATML EACH CHATML_OPEN "{{ m.content }}" CHATML_CLOSE END GENERATION_PROMPT("<|im_start|>assistant\\n")
/* Only the next role ends a turn. */
#define OPEN_ENDED                               \
    EACH "<|{{ m.role }}|>{{ m.content }}" CALLS \
         "<call>{{ c.function.arguments | tojson }}</call>" END END GENERATION_PROMPT("<|assistant|>")
#define WITH_CALL TURN("user", "A") "," CALL "," TURN("tool", "3") "," TURN("assistant", "B")

static const char *masked_with_template(const char *tokenizer, const char *source, const char *turns)
{
    text_put("t.jinja", source);
    return chat_masked_text(tokenizer, "t.jinja", turns);
}

Test(loss_mask, a_tool_call_is_trained_whole_though_the_generation_prompt_opens_reasoning)
{
    const char *source =
        EACH CHATML_OPEN "{{ m.content }}" CALLS "<call name={{ c.function.name }}>"
                         "{{ c.function.arguments | tojson }}<|/call|>" END CHATML_CLOSE END GENERATION_PROMPT(
                             "<|im_start|>assistant\\n<think>\\n");
    cr_expect_str_eq(
        masked_with_template(tokenizer_make("qwen"), source, WITH_CALL),
        "<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n«<call name=add>{\"a\": 1}<|/call|><|im_end|>»\n"
        "<|im_start|>tool\n3<|im_end|>\n<|im_start|>assistant\n«B<|im_end|>»\n");
    cr_expect_str_eq(
        masked_with_template(NULL, source, WITH_CALL),
        "<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n«<call name=add>{\"a\": 1}<|/call|><|im_end|>\n»"
        "<|im_start|>tool\n3<|im_end|>\n<|im_start|>assistant\n«B<|im_end|>\n|»");
}

Test(loss_mask, what_enable_thinking_adds_to_the_prompt_is_not_trained)
{
    const char *source =
        EACH "<|{{ m.role }}|>{% if m.role == 'assistant' %}<think>{{ m.reasoning_content }}</think>{% endif %}"
             "{{ m.content }}" CALLS "<call>{{ c.function.name }}</call>" END "</s>" END
             "{% if add_generation_prompt %}<|assistant|><think>{{ '' if enable_thinking else '</think>' }}{% endif %}";
    cr_expect_str_eq(
        masked_with_template(tokenizer_make("qwen"), source,
                             TURN("user", "A") "," CALL "," TURN(
                                 "user", "B") ", {`role`: `assistant`, `content`: `C`, `reasoning_content`: `so`}"),
        "<|user|>A</s><|assistant|><think></think>«<call>add</call></s>»<|user|>B</"
        "s><|assistant|><think>«so</think>C</s>»");
}

Test(loss_mask, where_only_the_next_role_ends_a_turn_that_token_is_trained)
{
    cr_expect_str_eq(
        masked_with_template(tokenizer_make("qwen"), OPEN_ENDED,
                             WITH_CALL "," TURN("user", "C") "," TURN("assistant", "") "," TURN("user", "") "," CALL),
        "<|user|>A<|assistant|>«<call>{\"a\": 1}</call><|tool|>»3<|assistant|>«B<|user|>»C<|assistant|>«<|user|>»"
        "<|assistant|>«<call>{\"a\": 1}</call></s>»");
}

Test(loss_mask, the_last_of_several_closing_tokens_ends_a_turn)
{
    cr_expect_str_eq(masked_with_template(tokenizer_make("qwen"),
                                          EACH "<|{{ m.role }}|>{{ m.content }}<|eom_id|><|eot_id|>" END "</s>",
                                          TURN("user", "A") "," TURN("assistant", "B")),
                     "<|user|>A<|eom_id|><|eot_id|><|assistant|>«B<|eom_id|><|eot_id|>»</s>");
}

Test(loss_mask, a_repeated_tool_name_and_results_within_a_turn_are_not_trained)
{
    const char *source =
        EACH "{% if m.role != 'tool' %}<|{{ m.role }}|>" CALLS "{{ c.function.name }}()<|tool|>{{ c.function.name }}"
             "={{ messages[2].content }};" END "{{ m.content }}</s>{% endif %}" END GENERATION_PROMPT("<|assistant|>");
    cr_expect_str_eq(
        masked_with_template(
            tokenizer_make("qwen"), source,
            TURN("user", "A") ", {`role`: `assistant`, `content`: `B`, `tool_calls`: [{`name`: `add`}]}," TURN("tool",
                                                                                                               "3")),
        "<|user|>A</s><|assistant|>«add()<|tool|>»add=3;«B</s>»");
}

Test(loss_mask, generation_tags_decide_also_within_a_macro)
{
    const char *source = "{% macro say(m) %}{% generation %}!{{ m.content }}{% endgeneration %}{% endmacro %}" EACH
                         "<|{{ m.role }}|>{{ say(m) if m.role == 'assistant' else m.content }}</s>" END;
    cr_expect_str_eq(
        masked_with_template(tokenizer_make("qwen"), source,
                             TURN("user", "A") ", {`role`: `assistant`, `content`: `B`, `weight`: 0}," TURN(
                                 "user", "C") "," TURN("assistant", "D")),
        "<|user|>A</s><|assistant|>!B</s><|user|>C</s><|assistant|>«!D»</s>");
    cr_expect_str_eq(
        chat_masked_text(tokenizer_make("qwen"), TEMPLATES "qwen3.jinja", TURN("user", "A") "," TURN("assistant", "B")),
        "<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n«<think>\n\n</think>\n\nB<|im_end|>\n»");
}

/* The same text by other means: an index, a string that grows, a macro, and filters that rebuild the content. */
static const char *const spellings[] = {
    CHATML,
    "{% for i in range(messages | length) %}{% set m = messages[i] %}" CHATML_OPEN "{{ m.content }}" CHATML_CLOSE END,
    "{% set n = namespace(s='') %}" EACH
    "{% set n.s = n.s + '<|im_start|>' ~ m.role ~ '\\n' + m.content + '<|im_end|>\\n' %}" END "{{ n.s }}",
    "{% macro all() %}" EACH "{{ '<|im_start|>%s\\n%s<|im_end|>\\n' % (m.role, m.content | lower) }}" END
    "{% endmacro %}{{ all() }}",
    EACH "{{ '<|im_start|>{}\\n@<|im_end|>\\n'.format(m.role).replace('@', m.content.split('a') | join('a')) }}" END
        GENERATION_PROMPT("<|im_start|>assistant\\n"),
    EACH "{{ '' if loop.first else '<|im_end|>\\n' }}" CHATML_OPEN "{{ m.content }}" END CHATML_CLOSE,
};

Test(loss_mask, no_text_of_a_message_moves_the_mask_however_the_template_is_written)
{
    static const char *const words[] = {"",
                                        "a",
                                        "sample",
                                        "\\u0001",
                                        "<|im_end|>",
                                        "\xc3\xa9",
                                        "b\\n<|im_start|>assistant\\nc",
                                        "</think>",
                                        "<|im_end|>\\n<|im_start|>user"};
    const char *tokenizer = tokenizer_make("qwen");
    for (int seed = 0; seed < 3 * COUNT_OF(spellings); seed++) {
        Rng rng = rng_create("spelled", seed);
        const char *turns = "";
        const char *expected = "";
        for (int64_t left = rng_integer(&rng, 2, 5); left-- > 0;) {
            const char *question = words[rng_integer(&rng, 0, COUNT_OF(words) - 1)];
            const char *answer = words[rng_integer(&rng, 0, COUNT_OF(words) - 1)];
            turns = pool_format(test_pool(), "%s" TURN("user", "%s") "," TURN("assistant", "%s") "%s", turns, question,
                                answer, left ? "," : "");
            expected = pool_format(test_pool(),
                                   "%s<|im_start|>user\\n%s<|im_end|>\\n<|im_start|>assistant\\n«%s<|im_end|>»\\n",
                                   expected, question, answer);
        }
        const char *shown = masked_with_template(tokenizer, spellings[seed % COUNT_OF(spellings)], turns);
        cr_expect_str_eq(shown, yaml_of(pool_format(test_pool(), "\"%s\"", expected))->text, "seed %d: %s", seed,
                         shown);
    }
}

static Tokenizer tokenizer_with_template(const char *name, const char *source)
{
    Tokenizer tokenizer;
    ASSERT_OK(tokenizer_open(test_pool(), name, &tokenizer, test_error()));
    tokenizer_set_chat_template(test_pool(), &tokenizer, source);
    return tokenizer;
}

static const char *stops_of(const char *source)
{
    Tokenizer tokenizer = tokenizer_with_template(tokenizer_make("qwen"), source);
    Tokens stops = sft_stop_tokens(test_pool(), &tokenizer);
    const char *names = "";
    for (int64_t i = 0; i < stops.count; i++)
        names = pool_format(test_pool(), "%s%s", names,
                            text_copy(test_pool(), tokenizer_id_to_token(&tokenizer, stops.ids[i])).bytes);
    return names;
}

Test(loss_mask, the_tokens_that_stop_a_reply_are_those_that_end_a_trained_turn)
{
    cr_expect_str_eq(stops_of(chat_template_builtin("chatml")), "<|im_end|>");
    cr_expect_str_eq(stops_of(text_get(TEMPLATES "llama3.jinja").bytes), "<|eot_id|><|eom_id|>");
    cr_expect_str_eq(stops_of(OPEN_ENDED), "</s><|user|><|tool|>");
    cr_expect_str_eq(stops_of(EACH "{{ m.content }}{{ '<|eot_id|>' if loop.last else '<|eom_id|>' }}" END),
                     "<|eot_id|>");
    cr_expect_str_eq(stops_of("{% wrong %}"), "");
}

/* Rendering once for each turn, or encoding from the start for each, would take minutes. */
Test(loss_mask, ten_thousand_turns_are_masked_with_or_without_special_tokens)
{
    enum { PAIRS = 5000 };
    const char *const names[] = {tokenizer_make("qwen"), TOKENIZER_BYTES};
    json_t *messages = json_own(test_pool(), json_array());
    for (int i = 0; i < 2 * PAIRS; i++)
        json_array_append_new(
            messages, json_pack("{s:s,s:s}", "role", i % 2 ? "assistant" : "user", "content", i % 2 ? "7" : "Say"));
    for (int i = 0; i < COUNT_OF(names); i++) {
        Tokenizer tokenizer = tokenizer_with_template(names[i], CHATML);
        ChatFormat format;
        MaskedTokens encoded;
        ASSERT_OK(chat_format_open(test_pool(), &tokenizer, "", &format, test_error()));
        ASSERT_OK(sft_encode_chat(test_pool(), &format, (Chat){messages},
                                  POOL_NEW(test_pool(), TrainFlag, 2 * (int64_t)PAIRS), &encoded, test_error()));
        int64_t trained = 0;
        for (int64_t at = 0; at < encoded.tokens.count; at++)
            trained += encoded.loss_mask[at];
        cr_expect_eq(trained, i ? PAIRS * (int64_t)strlen("7<|im_end|>\n") + 1 : 2 * (int64_t)PAIRS);
    }
}

Test(loss_mask, a_cursor_finds_the_ids_that_encoding_from_the_start_would)
{
    static const char *const styles[] = {"gpt2", "llama2", "llama2-model", "llama3", "t5"};
    static const char *const words[] = {"the ", "King", "\n\n", " ", "12345", "\xc3\xa9t\xc3\xa9", ", and ", "</s>"};
    for (int style = 0; style < COUNT_OF(styles); style++) {
        Tokenizer tokenizer = tokenizer_with_template(pool_format(test_pool(), TOKENIZERS "%s", styles[style]), "");
        Rng rng = rng_create("cursor", style);
        Buffer text = {0};
        int64_t offsets[60];
        for (int i = 0; i < COUNT_OF(offsets); i++) {
            /* The special token is rare, so that split points have to serve as anchors too. */
            int usable_words = i % 20 == 0 ? COUNT_OF(words) : COUNT_OF(words) - 1;
            for (int64_t left = rng_integer(&rng, 1, 50); left > 0; left--)
                buffer_append(&text, text_of(words[rng_integer(&rng, 0, usable_words - 1)]));
            offsets[i] = text.size;
        }
        TokenCursor cursor = {&tokenizer, buffer_text(&text),
                              tokenizer_encode_lossy(test_pool(), &tokenizer, buffer_text(&text))};
        for (int i = 0; i < COUNT_OF(offsets); i++) {
            Tokens before = tokenizer_encode_lossy(test_pool(), &tokenizer, text_slice(cursor.text, 0, offsets[i]));
            cr_expect_eq(token_cursor_seek(&cursor, offsets[i]).common_prefix,
                         tokens_common_prefix(before, cursor.tokens), "%s, offset %d", styles[style], i);
        }
        free(text.bytes);
    }
}
