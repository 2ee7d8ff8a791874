/* The forms that records come in, their column mapping, and the keys that set the loss mask. */
#include "tests/data/support/masked_text.h"

SUITE(forms);

#define USER "{`role`: `user`, `content`: `A`}"
#define ANSWER(keys) "{`role`: `assistant`, `content`: `B`" keys "}"
#define PLAIN "`messages`: [" USER "," ANSWER("") "]"

static const char *read_as(const char *keys, const char *record)
{
    text_put("t.jinja",
             "{{ tools | tojson if tools else '' }}{{ mood }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
             "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %};{% endfor %}"
             "{% if add_generation_prompt %}a:{% endif %}");
    return source_masked_text(NULL, "t.jinja", keys, record);
}

typedef struct {
    const char *source_keys, *record;
    const char *expected; /* the masked text, or a part of the error */
} FormCase;

static void expect_all(const FormCase *cases, int count)
{
    for (const FormCase *form = cases; form < cases + count; form++) {
        const char *shown = read_as(form->source_keys, form->record);
        bool is_error = strstr(shown, "chat.jsonl:1") != NULL;
        bool matches = is_error ? strstr(shown, form->expected) != NULL : strcmp(shown, form->expected) == 0;
        cr_expect(matches, "%s gave: %s", form->record, shown);
    }
}

Test(forms, one_conversation_reads_the_same_in_every_form)
{
#define SAME "s:S;u:Q;a:«R;»u:Add\n\n3 4;a:«7;|»"
#define LAST "{`role`: `user`, `content`: `Add\\n\\n3 4`}, {`role`: `assistant`, `content`: `7`}"
    static const FormCase cases[] = {
        {"", "{`messages`: [" TURN("system", "S") "," TURN("user", "Q") "," TURN("assistant", "R") "," LAST "]}", SAME},
        {"",
         "{`system`: `S`, `text`: ``, `tools`: ``, `conversations`: [{`from`: `human`, `value`: `Q`}, {`from`: `gpt`, "
         "`value`: `R`},"
         "{`from`: `human`, `value`: `Add\\n\\n3 4`, `weight`: null}, {`from`: `gpt`, `value`: `7`}]}",
         SAME},
        {"", "{`system`: `S`, `history`: [[`Q`, `R`]], `instruction`: `Add`, `input`: `3 4`, `output`: 7}", SAME},
        {"",
         "{`messages`: ``, `system`: `S`, `history`: `[[\\`Q\\`, \\`R\\`]]`, `instruction`: `Add\\n\\n3 4`, `input`: ` "
         "`, `output`: `7`}",
         SAME},
        {"",
         "{`prompt`: [" TURN("system", "S") "," TURN("user", "Q") "], `completion`: [" TURN("assistant", "R") "," LAST
                                                                                                              "]}",
         SAME},
        {"columns: {system: input, history: before, instruction: q, input: context, output: text}",
         "{`input`: `S`, `before`: [[`Q`, `R`]], `q`: `Add`, `context`: `3 4`, `text`: `7`, `messages`: 1}", SAME},
        {"columns: {messages: dialog, role: who, content: says}",
         "{`dialog`: [{`who`: `User`, `says`: `A`}, {`who`: `bot`, `says`: `B`}]}", "u:A;a:«B;|»"},
        {"",
         "{`messages`: `[{\\`role\\`: \\`user\\`, \\`content\\`: \\`A\\`}, {\\`from\\`: \\`gpt\\`, \\`value\\`: "
         "\\`B\\`}]`}",
         "u:A;a:«B;|»"},
        {"",
         "{`prompt`: `[{\\`role\\`: \\`user\\`, \\`content\\`: \\`A\\`}]`, `completion`: `[{\\`role\\`: "
         "\\`assistant\\`, \\`content\\`: \\`B\\`}]`}",
         "u:A;a:«B;|»"},
        {"", "{`system`: `A`, " PLAIN "}", "s:A;u:A;a:«B;|»"},
        {"", "{`system`: `S`, `messages`: [" TURN("developer", "S") "," ANSWER("") "]}", "s:S;a:«B;|»"},
        {"", "{`prompt`: `3+4=`, `completion`: 7}", "3+4=«7|»"},
        {"columns: {prompt: completion, completion: prompt}", "{`prompt`: `[{a}]`, `completion`: `[1]`}",
         "[1]«[{a}]|»"},
    };
    expect_all(cases, COUNT_OF(cases));
}

Test(forms, sharegpt_has_calls_and_results_as_turns_and_bare_functions_as_tools)
{
    cr_expect_str_eq(
        read_as("", "{`tools`: `[{\\`name\\`: \\`f\\`}]`, `conversations`: [{`from`: `human`, `value`: `A`},"
                    "{`from`: `function_call`, `value`: `{\\`name\\`: \\`f\\`, \\`arguments\\`: {\\`n\\`: 3}}`},"
                    "{`from`: `observation`, `value`: `4`}, {`from`: `gpt`, `value`: `B`}]}"),
        "[{\"type\": \"function\", \"function\": {\"name\": \"f\"}}]u:A;a:«{\"name\": \"f\", \"arguments\": {\"n\": "
        "3}};»t:4;a:«B;|»");
}

Test(forms, loss_mask_keys_are_obeyed_or_refused_by_name)
{
#define FIRST(keys) "{`messages`: [" USER "," ANSWER(", " keys) "," ANSWER("") "]}"
    static const FormCase cases[] = {
        {"", FIRST("`weight`: false"), "u:A;a:B;a:«B;|»"},
        {"", FIRST("`train`: false, `weight`: 0.0"), "u:A;a:B;a:«B;|»"},
        {"", FIRST("`loss`: `False`"), "u:A;a:B;a:«B;|»"},
        {"", FIRST("`masked`: true"), "u:A;a:B;a:«B;|»"},
        {"", FIRST("`weight`: 1.0, `label`: `greeting`"), "u:A;a:«B;»a:«B;|»"},
        {"", FIRST("`weight`: 0.5"), "messages[1].weight must be 0 or 1"},
        {"", FIRST("`mask`: true"), "messages[1].mask cannot be obeyed"},
        {"", FIRST("`label`: false"), "messages[1].label cannot be obeyed"},
        {"", FIRST("`weight`: 1, `train`: false"), "messages[1].train contradicts its weight"},
        {"", "{`messages`: [{`role`: `user`, `content`: `A`, `weight`: 1}," ANSWER("") "]}",
         "messages[0] asks to count"},
        {"", "{`messages`: [" USER "," ANSWER(", `weight`: 0") "]}", "nothing to learn"},
        {"", "{`prompt`: `A`, `completion`: `B`, `label`: false}", "'label' is false"},
        {"", "{`prompt`: `A`, `completion`: `B`, `label`: 0}", "A«B|»"},
        {"", "{" PLAIN ", `weight`: 2}", "columns: {weight: ''}"},
        {"columns: {weight: ''}", "{" PLAIN ", `weight`: 2, `mask`: `User`}", "u:A;a:«B;|»"},
        {"", "{" PLAIN ", `mask`: [0, 1]}", "'mask' cannot be obeyed"},
        {"", "{" PLAIN ", `chat_template_kwargs`: `{\\`mood\\`: \\`!\\`}`}", "!u:A;a:«B;|»"},
        {"", "{" PLAIN ", `chat_template_kwargs`: {`add_generation_prompt`: true}}",
         "cannot set add_generation_prompt"},
    };
    expect_all(cases, COUNT_OF(cases));
}

Test(forms, a_record_that_fits_no_form_gets_advice_that_works)
{
    static const FormCase cases[] = {
        {"", "{`question`: `A`, `answer`: `B`}", "{instruction: KEY, output: KEY}"},
        {"columns: {instruction: question, output: answer}", "{`question`: `A`, `answer`: `B`}", "u:A;a:«B;|»"},
        {"columns: {prompt: question, completion: anwser}", "{`question`: `A`, `answer`: `B`, `text`: `C`}",
         "has no 'anwser'; in the source's columns, set completion to one of its keys: question, answer or text"},
        {"", "{`system`: `S`, `prompt`: `A`, `completion`: `B`}", "columns: {instruction: prompt, output: completion}"},
        {"columns: {instruction: prompt, output: completion}", "{`system`: `S`, `prompt`: `A`, `completion`: `B`}",
         "s:S;u:A;a:«B;|»"},
        {"", "{`messages`: `[{'role': 'user', 'content': 'A'}]`}", "write it with json.dumps"},
        {"", "{`system`: `S`, `messages`: [" TURN("system", "T") "," ANSWER("") "]}", "another in its first message"},
        {"", "{`instruction`: `A`, `output`: `B`, `history`: [`Q`, `R`]}", "'history' must be a list of pairs"},
        {"", "{`instruction`: `A`, `output`: null}", "'output' is null"},
        {"field: a, columns: {prompt: b}", "{`a`: `A`}", "keep one of the two"},
    };
    expect_all(cases, COUNT_OF(cases));
}

Test(forms, what_an_answer_rests_on_is_not_lost_under_another_name)
{
#define ALPACA "{`instruction`: `A`, `context`: `C`, `output`: `B`}"
#define FUNCTIONS "{" PLAIN ", `functions`: [{`name`: `f`}]}"
    static const FormCase cases[] = {
        {"", ALPACA, "columns: {input: context}, or leave it out with columns: {input: ''}"},
        {"columns: {input: context}", ALPACA, "u:A\n\nC;a:«B;|»"},
        {"columns: {input: ''}", ALPACA, "u:A;a:«B;|»"},
        {"columns: {instruction: context}", ALPACA, "u:C;a:«B;|»"},
        {"", "{`instruction`: `A`, `context`: ``, `output`: `B`}", "u:A;a:«B;|»"},
        {"", "{" PLAIN ", `system_prompt`: `S`}", "columns: {system: system_prompt}"},
        {"columns: {system: system_prompt}", "{" PLAIN ", `system_prompt`: `S`}", "s:S;u:A;a:«B;|»"},
        {"", "{" PLAIN ", `system_prompt`: `S`, `system`: `S`, `context`: `C`}", "s:S;u:A;a:«B;|»"},
        {"", FUNCTIONS, "columns: {tools: functions}"},
        {"columns: {tools: functions}", FUNCTIONS,
         "[{\"type\": \"function\", \"function\": {\"name\": \"f\"}}]u:A;a:«B;|»"},
    };
    expect_all(cases, COUNT_OF(cases));
}

Test(forms, a_column_that_is_named_must_be_in_some_training_record)
{
    const char *bare = "{\"prompt\": \"A\", \"completion\": \"B\"}\n";
    const char *keys = "columns: {input: context}";
    EXPECT_CONTAINS(read_as(keys, "{`instruction`: `A`, `Context`: `C`, `output`: `B`}"),
                    "no record has 'context'; correct the source's columns.input");
    text_put("held.jsonl", bare);
    text_put("a.jsonl", pool_format(test_pool(), "%s{\"prompt\": \"A\", \"completion\": \"C\", \"w\": 1}", bare));
    TestDataset *loaded =
        test_dataset_load((DatasetRequest){one_source("path: a.jsonl, validation: held.jsonl, columns: {weight: w}")});
    cr_expect_eq(loaded->dataset.sources->train.records.count, 2);
}

Test(forms, a_text_that_spells_bos_and_eos_gets_no_second_ones)
{
    text_put("a.jsonl", "{\"text\": \"<s>Hi</s>\"}\n{\"text\": \"Hi\"}");
    TestDataset *loaded =
        test_dataset_load((DatasetRequest){.data = one_source("path: a.jsonl"), .tokenizer = TOKENIZERS "llama3"});
    Tokens tokens = corpus_tokens(&loaded->dataset.sources->train);
    cr_assert(tokens.count % 2 == 0 && tokens.ids[0] == loaded->tokenizer.prefix_token_id);
    cr_expect_arr_eq(tokens.ids, tokens.ids + tokens.count / 2, (size_t)tokens.count / 2 * sizeof *tokens.ids);
}
