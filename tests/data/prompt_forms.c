/* The forms that preference pairs and prompts come in. */
#include "tests/data/support/data_files.h"
#include "tests/data/support/record_batches.h"

SUITE(prompt_forms);

#define TURN(role, content) "{`role`: `" role "`, `content`: `" content "`}"
#define ASKS TURN("user", "Q")
#define GOOD TURN("assistant", "good")
#define BAD TURN("assistant", "bad")
#define WHOLE "`chosen`: [" ASKS "," GOOD "], `rejected`: [" ASKS "," BAD "]"
#define REPLIES "`chosen`: [" GOOD "], `rejected`: [" BAD "]"
#define WORDS "`chosen`: `good`, `rejected`: `bad`"
#define CHAT_PAIR "u:Q;a:«good;»«bad;»"

typedef struct {
    const char *source_keys, *record;
    const char *expected; /* as record_text gives it, or a part of the error */
} FormCase;

/* Returns the first record, or the error. */
static const char *first_record(const char *objective, const char *source)
{
    text_put("t.jinja", "{{ tools | tojson if tools else '' }}{{ mood }}"
                        "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
                        "{% if add_generation_prompt %}a:{{ opening }}{% endif %}");
    TestDataset *loaded = test_dataset_try_load((DatasetRequest){
        pool_format(test_pool(), "{chat_template: t.jinja, sources: {s: {%s}}}", source),
        pool_format(test_pool(), "[" STAGE("steps: 1, sequence_length: 200, batch_size: 1, %s") "]", objective)});
    if (!loaded)
        return pool_format(test_pool(), "error: %s", test_error()->message);
    cr_expect_eq(loaded->dataset.sources->train.records.count, 1);
    cr_expect(dataset_has_conversations(&loaded->dataset), "so replies end with the template's end-of-turn token");
    RecordBatch batch = records_at(&loaded->sampler, 1);
    return record_text(&batch, 0);
}

static const char *case_read(const char *objective, const FormCase *form)
{
    records_put("a.jsonl", form->record);
    return first_record(objective, pool_format(test_pool(), "path: a.jsonl, %s", form->source_keys));
}

static void expect_read(const char *objective, const FormCase *cases, int count)
{
    for (const FormCase *form = cases; form < cases + count; form++)
        cr_expect_str_eq(case_read(objective, form), form->expected, "%s gave %s", form->record,
                         case_read(objective, form));
}

static void expect_bad_records(const char *objective, const FormCase *cases, int count)
{
    for (const FormCase *form = cases; form < cases + count; form++) {
        const char *shown = case_read(objective, form);
        EXPECT_CONTAINS(shown, "a.jsonl:1: ");
        EXPECT_CONTAINS(shown, form->expected);
    }
}

Test(prompt_forms, one_conversational_pair_reads_the_same_in_every_form)
{
    static const FormCase cases[] = {
        {"", "{`prompt`: [" ASKS "], " REPLIES "}", CHAT_PAIR},
        {"", "{" WHOLE "}", CHAT_PAIR},
        {"", "{`prompt`: `Q`, `messages`: [" ASKS "," GOOD "], `score_chosen`: 8.5, " WHOLE "}", CHAT_PAIR},
        {"", "{`prompt`: [" ASKS "], " WHOLE "}", CHAT_PAIR},
        {"", "{`prompt`: `Q`, " REPLIES "}", CHAT_PAIR},
        {"", "{`prompt`: [" ASKS "], " WORDS "}", CHAT_PAIR},
        {"", "{`instruction`: `Q`, `input`: ``, " WORDS "}", CHAT_PAIR},
        {"",
         "{`conversations`: [{`from`: `human`, `value`: `Q`}], `chosen`: {`from`: `gpt`, `value`: `good`}, "
         "`rejected`: {`from`: `gpt`, `value`: `bad`}}",
         CHAT_PAIR},
        {"columns: {instruction: question, chosen: rejected, rejected: chosen}",
         "{`question`: `Q`, `chosen`: `bad`, `rejected`: `good`}", CHAT_PAIR},
    };
    expect_read(DPO, cases, COUNT_OF(cases));
}

Test(prompt_forms, a_pair_keeps_its_system_text_tools_variables_and_earlier_turns)
{
    static const FormCase cases[] = {
        {"", "{`system`: `S`, " WHOLE "}", "s:S;" CHAT_PAIR},
        {"", "{`prompt`: [" TURN("system", "S") "], " WHOLE "}", "s:S;" CHAT_PAIR},
        {"", "{`tools`: `[{\\`type\\`: \\`f\\`}]`, `chat_template_kwargs`: {`mood`: `M`}, " WHOLE "}",
         "[{\"type\": \"f\"}]M" CHAT_PAIR},
        {"", "{`chosen`: [" ASKS "," BAD "," ASKS "," GOOD "], `rejected`: [" ASKS "," BAD "," ASKS "," BAD "]}",
         "u:Q;a:bad;" CHAT_PAIR},
        {"", "{`prompt`: [" ASKS "], `chosen`: [" GOOD "," TURN("tool", "T") "," GOOD "], `rejected`: [" BAD "]}",
         "u:Q;a:«good;t:T;a:good;»«bad;»"},
    };
    expect_read(DPO, cases, COUNT_OF(cases));
}

Test(prompt_forms, a_prompt_ends_where_its_generation_prompt_leaves_either_side)
{
    static const FormCase cases[] = {
        {"", "{`chat_template_kwargs`: {`opening`: `<think>`}, " WHOLE "}", CHAT_PAIR},
        {"", "{`chat_template_kwargs`: {`opening`: `go`}, " WHOLE "}", CHAT_PAIR},
        {"", "{`chat_template_kwargs`: {`opening`: `ba`}, `prompt`: [" ASKS "], `chosen`: `bay`, `rejected`: `bed`}",
         "u:Q;a:b«ay;»«ed;»"},
    };
    expect_read(DPO, cases, COUNT_OF(cases));
}

/* The implicit prompts are those that TRL's extract_prompt finds. */
Test(prompt_forms, pairs_of_strings_get_no_template_and_end_with_eos)
{
    static const FormCase cases[] = {
        {"", "{`prompt`: `2+2=`, `chosen`: 4, `rejected`: `5`}", "2+2=«4|»«5|»"},
        {"", "{`prompt`: `Q`, `chosen`: `A`, `rejected`: ``}", "Q«A|»«|»"},
        {"", "{`chosen`: `The sky is blue.`, `rejected`: `The sky is green.`}", "The sky is« blue.|»« green.|»"},
        {"", "{`chosen`: `Café`, `rejected`: `Cafè`}", "Caf«é|»«è|»"},
        {"", "{`chosen`: `Olé`, `rejected`: `Olé!`}", "Ol«é|»«é!|»"},
    };
    expect_read(DPO, cases, COUNT_OF(cases));
}

Test(prompt_forms, what_is_no_pair_is_refused_with_its_place_and_a_remedy)
{
    static const FormCase cases[] = {
        {"", "{`prompt`: `Q`, `completion`: `A`, `label`: true}", "unpaired preference data as for KTO"},
        {"", "{`messages`: [" ASKS "," GOOD "]}", "columns: {chosen: KEY, rejected: KEY}, where KEY is messages"},
        {"", "{`prompt`: `Q`, `chosen`: `A`, `worse`: `B`}", "no 'rejected'; in the source's columns, set rejected"},
        {"", "{`prompt`: `Q`, `chosen`: null, `rejected`: `B`}", "'chosen' is null"},
        {"", "{`question`: `Q`, " WORDS "}", "columns: {instruction: KEY}"},
        {"", "{" REPLIES "}", "this pair has no prompt"},
        {"", "{`system`: `S`, `prompt`: `Q`, " WORDS "}", "'system' would be lost"},
        {"", "{`prompt`: [" ASKS "], `chosen`: [], `rejected`: [" BAD "]}", "'chosen' must go on from the prompt"},
        {"", "{`chosen`: [" ASKS "," GOOD "], `rejected`: [" ASKS "," ASKS "," BAD "]}", "'rejected' must go on"},
        {"", "{`prompt`: `Q`, `chosen`: {`role`: `assistant`, `content`: `A`, `weight`: 0}, `rejected`: `B`}",
         "asks not to count in the loss"},
        {"", "{`chosen`: [" ASKS "," GOOD "], `rejected`: [" TURN("user", "Q.") "," BAD "]}", "the same on both sides"},
        {"", "{`chosen`: [" ASKS "," GOOD "], `rejected`: [" ASKS ", {`role`: `assistant`}]}",
         "in 'rejected', messages[1]"},
        {"", "{`weight`: 2, " WHOLE "}", "'weight' is not 1"},
        {"", "{`instruction`: `Q`, `context`: `C`, " WORDS "}", "would not see this record's 'context'"},
        {"", "{`prompt`: ``, " WORDS "}", "the prompt has no token"},
        {"format: text", "Q", "this is plain text"},
    };
    expect_bad_records(DPO, cases, COUNT_OF(cases));
}

Test(prompt_forms, a_prompt_comes_with_its_whole_record_under_our_names)
{
#define ASKED "`prompt`:[{`content`:`Q`,`role`:`user`}]"
    static const FormCase cases[] = {
        {"", "{`prompt`: `2+2=`, `tests`: [1, {`é`: 0.1}], `id`: 7}",
         "2+2= {`id`:7,`prompt`:`2+2=`,`tests`:[1,{`é`:0.1}]}"},
        {"", "{`prompt`: [" ASKS "], `label`: false}", "u:Q;a: {`label`:false," ASKED "}"},
        {"", "{`instruction`: ``}\n{`prompt`: ``}\n{`prompt`: `Q`}", "Q {`prompt`:`Q`}"},
        {"columns: {prompt: q, answer: a}", "{`q`: `Q`, `a`: 4}", "Q {`a`:4,`answer`:4,`prompt`:`Q`,`q`:`Q`}"},
        {"columns: {instruction: q, output: answer}", "{`q`: `Q`, `answer`: 4}",
         "u:Q;a: {`answer`:4,`instruction`:`Q`,`output`:4," ASKED ",`q`:`Q`}"},
        {"", "{`messages`: [" ASKS "," GOOD "]}",
         "u:Q;a: {`messages`:[{`content`:`Q`,`role`:`user`},{`content`:`good`,`role`:`assistant`}]," ASKED "}"},
    };
    expect_read(GRPO, cases, COUNT_OF(cases));
}

Test(prompt_forms, what_is_no_prompt_or_has_no_usable_answer_is_refused_with_its_place)
{
    static const FormCase cases[] = {
        {"", "{`question`: `Q`, `answer`: `A`}", "columns: {instruction: KEY}"},
        {"", "{`prompt`: [" ASKS "," GOOD "], `answer`: `A`}", "ends with the assistant's turn"},
        {"", "{`messages`: [" GOOD "], `answer`: `A`}", "no message for the assistant to answer"},
        {"", "{`prompt`: `Q`, `system`: `S`, `answer`: `A`}", "'system' would be lost"},
        {"", "{`prompt`: `Q`, `solution`: `A`}", "answer"},
        {"", "{`prompt`: `Q`, `answer`: {`a`: 1}}", "answer"},
        {"", "{`prompt`: `Q`, `answer`: `(`}", "regular expression"},
    };
    expect_bad_records(GRPO_MATCH("regex"), cases, COUNT_OF(cases));
    /* The cache of a reward that needs less does not hide a bad answer. */
    cr_expect_str_eq(first_record(GRPO_MATCH("exact"), "path: a.jsonl"), "Q {`answer`:`(`,`prompt`:`Q`}");
    EXPECT_CONTAINS(first_record(GRPO_MATCH("regex"), "path: a.jsonl"), "regular expression");
}

Test(prompt_forms, tables_hold_pairs_and_prompts_too)
{
    text_put("a.csv", "Pairs from May\n\nPrompt;Chosen;Rejected\r\nQ;\"a;b\";c\r\n");
    cr_expect_str_eq(first_record(DPO, "path: a.csv"), "Q«a;b|»«c|»");
    records_put("a.csv", "chosen,rejected,instruction\n`{``role``: ``assistant``, ``content``: ``good``}`,bad,Q\n");
    cr_expect_str_eq(first_record(DPO, "path: a.csv"), CHAT_PAIR);
    text_put("a.csv", "prompt,chosen,rejected\nQ,A,\n");
    EXPECT_CONTAINS(first_record(DPO, "path: a.csv"), "a.csv:2: this row's 'rejected' is empty");
    text_put("a.csv", "Prompt,Answer,Topic\nQ,4,sums\n");
    cr_expect_str_eq(first_record(GRPO_MATCH("exact"), "path: a.csv"), "Q {`Topic`:`sums`,`answer`:`4`,`prompt`:`Q`}");
}

Test(prompt_forms, parquet_gives_pairs_and_every_column_of_a_prompt)
{
    arrow_require();
    cr_expect_str_eq(first_record(DPO, "path: " TABLES "pairs.parquet"), CHAT_PAIR);
    const char *prompt = first_record(GRPO, "path: " TABLES "pairs.parquet");
    EXPECT_CONTAINS(prompt, "`score_chosen`:8.5");
    cr_expect_str_eq(prompt, first_record(GRPO, "path: " TABLES "pairs.jsonl"));
}
