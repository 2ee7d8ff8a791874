/* `eval.prompts`: the replies in the metrics, the log, a replay and the report. */
#include "tests/launch/support/audit_fixture.h"
#include "tests/launch/support/vision_models.h"

SHELL_SUITE(eval_prompts);

/* Large random weights give replies that depend on every token before them. */
#define QUICK TRAIN "--threads 1 --set model.config.initializer_range=1 --set model.config.tie_word_embeddings=false "
#define ASK "--set 'eval.prompts=[\"The rain\", 42]' --set eval.max_tokens=9 "

static const char *greedy_text(const char *arguments)
{
    return TEXT_AT(json_parse_or_fail(shell_ok("minx-generate %s --temperature 0 --json", arguments).out), "text");
}

Test(eval_prompts, replies_are_minx_generates_and_change_no_bit_on_any_layout)
{
    ShellRun run = shell_ok(QUICK ASK "--set 'curriculum.1.model.rope_parameters={rope_theta: 2}'");
    EXPECT_CONTAINS(run.err, "\"The rain\" -> ");
    json_t *lines = run_metrics("run");
    cr_expect_str_eq(TEXT_AT(lines, "9.replies.0.reply"), greedy_text("run --prompt 'The rain' --max-tokens 9"));
    cr_expect_str_eq(TEXT_AT(lines, "9.replies.1.reply"), greedy_text("run --prompt 42 --max-tokens 9"));

    shell_ok("mpirun -n 2 " QUICK ASK "--set 'curriculum.1.model.rope_parameters={rope_theta: 2}' --set output=two "
             "--set 'curriculum.0.parallel={pipeline: 2}' --set 'curriculum.1.parallel={shard: full}'");
    cr_expect(json_equal(lines, run_metrics("two")));

    shell_ok(QUICK "--set 'curriculum.1.model.rope_parameters={rope_theta: 2}' --set output=silent");
    for (size_t i = 0; i < json_array_size(lines); i++) {
        bool is_evaluated = json_object_get(json_array_get(lines, i), "val_loss") != NULL;
        cr_expect_eq(json_object_del(json_array_get(lines, i), "replies") == 0, is_evaluated, "step %zu", i + 1);
    }
    cr_expect(json_equal(lines, run_metrics("silent")));
}

Test(eval_prompts, a_resume_may_change_them_and_a_replay_compares_each_steps_own)
{
    shell_ok(QUICK ASK "--set data.sources.text.validation=null --stop-after 5");
    shell_ok(QUICK "--set data.sources.text.validation=null --set 'eval.prompts=[Snow]'");
    json_t *lines = run_metrics("run");
    cr_expect_str_eq(TEXT_AT(lines, "3.replies.1.prompt"), "42");
    cr_expect_str_eq(TEXT_AT(lines, "5.replies.0.prompt"), "Snow");
    cr_expect_str_eq(TEXT_AT(audit_json(0, "replay run --from 0"), "verdict"), "identical");

    json_t *forged = json_deep_copy(json_at(lines, "3.replies"));
    json_object_set_new(json_array_get(forged, 1), "reply", json_string("the answer"));
    json_t *malformed[] = {forged,
                           json_pack("[{s:i}]", "prompt", 7),
                           json_pack("[[]]"),
                           json_string("none"),
                           json_pack("[O]", json_at(lines, "3.replies.0")),
                           NULL};
    for (int i = 0; i < COUNT_OF(malformed); i++) {
        line_edit("run", 4, "replies", malformed[i]);
        cr_expect_str_eq(TEXT_AT(audit_json(1, "replay run --from 0"), "differences.0.key"), "replies");
    }
}

/* The byte tokenizer lets a model that has learned nothing write any bytes. */
Test(eval_prompts, any_bytes_stay_text_in_the_metrics_the_log_and_the_report)
{
    ShellRun run = shell_ok(QUICK "--set 'eval={every: 1, max_tokens: 40, prompts: [\"<i>\\e\", a, b, c, d, é]}' --set "
                                  "'curriculum=[{steps: 2, sequence_length: 16, batch_size: 2, learning_rate: 1e-9}]'");
    cr_expect_not(strchr(run.err, '\033'));
    EXPECT_CONTAINS(text_get("run/metrics.jsonl").bytes, "\xef\xbf\xbd");
    cr_expect_eq(json_array_size(run_metrics("run")), 2);
    audit_json(0, "verify run");

    json_t *reply = json_pack("[{s:s,s:s}]", "prompt", "<i>", "reply", "</td><script>");
    line_edit("run", 1, "replies", reply);
    const char *page = shell_ok("minx-audit report run").out;
    EXPECT_CONTAINS(page, "<summary>Step 1</summary><table class='replies'>\n"
                          "<tr><th>&lt;i&gt;</th><td>&lt;/td&gt;&lt;script&gt;</td></tr>");
    EXPECT_CONTAINS(page, "<details open><summary>Step 2</summary>");
    cr_expect_not(strchr(page, '\033') || strstr(page, "<i>"));
}

/* All logits are 0, and a tie goes to the lowest id. */
Test(eval_prompts, a_reply_of_nul_bytes_loses_no_line)
{
    shell_ok(QUICK "--set model.config.initializer_range=1e-30 --set 'eval={prompts: [a], max_tokens: 2}' --set "
                   "'curriculum=[{steps: 1, sequence_length: 16, batch_size: 1, learning_rate: 1e-30}]'");
    cr_expect_str_eq(TEXT_AT(run_metrics("run"), "0.replies.0.reply"), "\xef\xbf\xbd\xef\xbf\xbd");
}

Test(eval_prompts, in_a_run_on_conversations_a_string_is_the_users_turn)
{
    text_put("chats.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}, {\"role\": \"assistant\", "
                            "\"content\": \"ho\"}]}\n");
    shell_ok(QUICK "--set 'data={chat_template: chatml, sources: {chats: {path: chats.jsonl}}}' --set "
                   "'curriculum=[{steps: 1, sequence_length: 80, batch_size: 1, learning_rate: 3e-2}]' --set "
                   "'eval={max_tokens: 12, prompts: [hi, [{role: system, content: s}, {role: user, content: u}]]}'");
    json_t *replies = json_at(run_metrics("run"), "0.replies");
    cr_expect_str_eq(TEXT_AT(replies, "0.prompt.0.role"), "user");
    cr_expect_str_eq(TEXT_AT(replies, "0.reply"), greedy_text("run --chat --prompt hi --max-tokens 12"));
    cr_expect_str_eq(TEXT_AT(replies, "1.reply"), greedy_text("run --chat --system s --prompt u --max-tokens 12"));
    audit_json(0, "replay run");
}

Test(eval_prompts, a_string_is_the_users_turn_only_if_some_record_goes_through_the_template)
{
    static const char *const cases[][2] = {
        {"sft", "{\"prompt\": \"q\", \"completion\": \"a\"}"},
        {"dpo", "{\"prompt\": \"q\", \"chosen\": \"a\", \"rejected\": \"b\"}"},
        {"grpo, max_tokens: 1, reward: {match: exact}", "{\"prompt\": \"q\", \"answer\": \"a\"}"},
    };
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        bool is_chat = i % 2;
        text_put("records.jsonl", cases[i / 2][1]);
        const char *columns = i / 2 ? "{instruction: prompt}" : "{instruction: prompt, output: completion}";
        shell_ok(QUICK "--set output=run%d --set 'eval={max_tokens: 1, prompts: [q]}' "
                       "--set 'data={chat_template: chatml, sources: {records: {path: records.jsonl, columns: %s}}}' "
                       "--set 'curriculum=[{objective: {name: %s}, steps: 1, sequence_length: 80, batch_size: 1, "
                       "learning_rate: 1e-3}]'",
                 i, is_chat ? columns : "{}", cases[i / 2][0]);
        const json_t *prompt = json_at(run_metrics(pool_format(test_pool(), "run%d", i)), "0.replies.0.prompt");
        cr_expect_eq(json_is_array(prompt), is_chat, "case %d", i);
    }
}

Test(eval_prompts, what_cannot_be_answered_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"--set eval.prompts=rain", "eval.prompts must be a list"},
        {"--set 'eval.prompts=[{role: user}]'", "eval.prompts[0] must be a string"},
        {"--set 'eval.prompts=[[{role: user, content: hi}]]'", "data.chat_template"},
        {"--set 'eval.prompts=[a, \"\"]'", "eval.prompts[1]: the prompt has no token"},
        {"--set \"eval.prompts=[$(seq -s, 65)]\"", "has 65 prompts, and may have 64"},
        {"--set 'eval={prompts: [rain], max_tokens: 62}' --set 'model.config={model_type: gpt2, vocab_size: 257, "
         "n_embd: 8, n_layer: 1, n_head: 2, n_positions: 64}'",
         "exceeds the model's 64 positions"},
        {"--set \"eval={prompts: [$(seq -s, 8)], max_tokens: 32768}\" --memory 30MiB",
         "eval.prompts do not fit in memory"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_exit(shell_run(QUICK "%s", cases[i][0]), 2, cases[i][1]);
}

VISION_SUITE(eval_prompts_with_encoders);

Test(eval_prompts_with_encoders, t5_and_llava_reply_and_a_classifier_is_refused)
{
    const char *ask = "--threads 1 --set curriculum.0.steps=2 --set 'eval={prompts: [Tint], max_tokens: 8}'";
    shell_ok("minx-train '" MODELS "/pairs.yaml' --set output=pairs %s", ask);
    cr_expect_str_eq(TEXT_AT(run_metrics("pairs"), "1.replies.0.reply"),
                     greedy_text("pairs --prompt Tint --max-tokens 8"));
    shell_ok(CAPTIONS "%s", ask);
    cr_expect_str_eq(TEXT_AT(run_metrics("run"), "1.replies.0.reply"),
                     greedy_text("run --chat --prompt Tint --max-tokens 8"));
    expect_exit(shell_run(CLASSES "--set output=classes %s", ask), 2, "cannot be answered by a classifier");
}
