/* What the programs show and say of a recipe's batches. */
#include <math.h>

#include "tests/launch/support/shell.h"

#define LETTERS "recipe.yaml --set curriculum.0.batch_size=1 --set 'data.sources.text={path: a.jsonl}' "
#define GPT2 "--set tokenizer=\"$FIXTURES/tokenizers/gpt2\" --set model.config.vocab_size=600 "
#define SUMS "recipe.yaml --set 'data.sources.text={path: sums.jsonl}' "

static void batches_enter(void)
{
    shell_enter();
    shell_ok("for i in $(seq 40); do printf '{\"prompt\": \"%%d^5=\", \"completion\": \"%%d\"}\\n' $i "
             "$((i * i * i * i * i)); done >sums.jsonl");
}

TestSuite(batches, .init = batches_enter, .fini = suite_leave, .timeout = 600);

Test(batches, the_view_has_special_tokens_the_mask_and_each_document_on_a_line)
{
    text_put("a.jsonl", "{\"prompt\": \"2+2=\", \"completion\": \"4\"}\n{\"prompt\": \"é\", \"completion\": \"e\\n\"}");
    cr_expect_str_eq(shell_ok("minx-data batch " LETTERS).out, "row 1 from 'text': 11 tokens, 5 counted, 5 of padding\n"
                                                               "  2+2=«4⟦<|endoftext|>⟧»\n"
                                                               "  é«e\\n⟦<|endoftext|>⟧»\n");
    text_put("a.jsonl", "{\"text\": \"a</s>b\"}");
    EXPECT_CONTAINS(shell_ok("minx-data batch " LETTERS GPT2 "--set data.packing=none").out, "\n  a«⟦</s>⟧b⟦</s>⟧»\n");
}

Test(batches, no_text_in_the_view_acts_on_a_terminal_or_passes_for_a_mark)
{
    text_put("a.jsonl", "{\"prompt\": \"\\u001b[2J\\u009b\\u202e\\r\", \"completion\": \"»⟦\\\\\"}");
    const char *out = shell_ok("minx-data batch recipe.yaml --set curriculum.0.sequence_length=30 "
                               "--set 'data.sources={\"\\e]0;\": {path: a.jsonl}}'")
                          .out;
    EXPECT_CONTAINS(out, "from '\\u{1b}]0;'");
    EXPECT_CONTAINS(out, "\n  \\u{1b}[2J\\u{9b}\\u{202e}\\u{d}«\\»\\⟦\\\\⟦<|endoftext|>⟧»\n");
}

Test(batches, a_file_cannot_control_the_terminal_through_an_error)
{
    text_put("a.jsonl", "{\"\\u001b[2J\\u009b2J\\u00a9\": 1}");
    expect_exit(shell_run("minx-data batch recipe.yaml --set 'data.sources={a: {path: a.jsonl}}'"), 2,
                "where KEY is ?[2J?2J©");
}

Test(batches, a_run_refuses_to_drop_many_records_and_then_keeps_to_its_choice)
{
    const char *short_rows = SUMS "--set curriculum.0.sequence_length=12 ";
    const char *message =
        "would drop 25 of its 40 conversations, which have more than 12 tokens; sequence_length 15 keeps";
    static const char *const commands[] = {"minx-train", "minx-train --dry-run", "minx-data prepare",
                                           "minx-data batch"};
    for (int i = 0; i < COUNT_OF(commands); i++)
        expect_exit(shell_run("%s %s", commands[i], short_rows), 2, message);
    cr_expect_not(path_exists("run"));
    shell_ok("minx-train %s --set data.sources.text.overlong=drop --stop-after 2", short_rows);
    expect_exit(shell_run("minx-train %s --set data.sources.text.overlong=truncate", short_rows), 2,
                "data.sources.text.overlong did not truncate in the 2 steps");
    expect_exit(shell_run("minx-train %s --set curriculum.1.sequence_length=11", short_rows), 2, "more than 11 tokens");
    expect_exit(shell_run("minx-train %s --stop-after 3", short_rows), 0, "drops 25 of its 40 conversations");
}

Test(batches, a_runs_first_lines_say_how_each_source_was_read_and_what_counts)
{
    text_put("d/README.md", "About");
    text_put("d/train.csv", "instruction,output\nab,c\nde,f\nab,c\ngh,i\n");
    text_put("d/test.jsonl", "{\"instruction\": \"gh\", \"output\": \"i\"}");
    const char *options =
        "recipe.yaml --set 'data.sources.qa={path: d, validation: d/test.jsonl, filters: {deduplicate: true}}' "
        "--set 'data.chat_template=\"{% for m in messages %}{{ m.content }}.{% endfor %}\"'";
    ShellRun run = shell_ok("minx-train --stop-after 1 %s", options);
    expect_exit(run, 0,
                "source 'qa' reads d/train.csv as CSV, leaving out d/README.md and d/test.jsonl; 2 alpaca records");
    expect_exit(run, 0, "source 'qa' holds out d/test.jsonl as JSON Lines; 1 alpaca record\n");
    /* Of "ab.c." and the end token, the last three count. */
    expect_exit(run, 0, "2 files, 12 tokens to train on and 6 held out; 50% count in the loss");
    expect_exit(run, 0, "source 'qa' leaves out 1 record that its validation has too");
    expect_exit(run, 0, "source 'text' reads text.txt as text\n");
    json_t *source = json_at(json_parse_or_fail(shell_ok("minx-data prepare --json %s", options).out), "sources.qa");
    cr_expect(INTEGER_AT(source, "forms.alpaca") == 2 && INTEGER_AT(source, "formats.csv") == 1 &&
              INTEGER_AT(source, "records.in_validation") == 1 && INTEGER_AT(source, "validation.formats.jsonl") == 1);
}

Test(batches, a_template_may_be_a_built_in_ones_name_also_in_the_resolved_recipe)
{
    text_put("a.jsonl", "{\"instruction\": \"a\", \"output\": \"b\"}");
    shell_ok("minx-train " LETTERS "--set data.chat_template=chatml --set curriculum.0.sequence_length=80 "
             "--set curriculum.1.sequence_length=80 --stop-after 1");
    EXPECT_CONTAINS(shell_ok("minx-data batch run/recipe.resolved.yaml").out, "<|im_start|>assistant\\n«b<|im_end|>");
}

Test(batches, the_metrics_count_the_targets_of_each_step)
{
    shell_ok("minx-train " SUMS "--stop-after 2");
    json_t *rows = json_at(json_parse_or_fail(shell_ok("minx-data batch " SUMS "--step 2 --json").out), "targets");
    int64_t targets = 0;
    enum { ROWS = 7, LENGTH = 16, TOKENS = ROWS * LENGTH, MIN_MASKED = 30, IGNORED = -100 };
    for (size_t i = 0; i < TOKENS; i++)
        targets += json_integer_value(json_array_get(json_array_get(rows, i / LENGTH), i % LENGTH)) != IGNORED;
    cr_expect(INTEGER_AT(run_metrics("run"), "1.counted_tokens") == targets && targets < TOKENS - MIN_MASKED);
}

/* The second source is held out but never trained on, so the runs have the same weights. */
static json_t *evaluated_line(const char *output, const char *options)
{
    shell_ok("minx-train recipe.yaml --stop-after 4 --set 'data.sources.sums={path: sums.jsonl, validation: 0.2}' "
             "--set 'curriculum.0.mixture={text: 1}' --set output=%s %s",
             output, options);
    return json_array_get(run_metrics(output), 3);
}

Test(batches, each_source_has_the_validation_loss_that_it_has_alone)
{
    json_t *both = evaluated_line("both", "");
    json_t *text = evaluated_line("text", "--set data.sources.sums.validation=0");
    shell_ok("tail -n 8 sums.jsonl >held.jsonl");
    json_t *sums = json_parse_or_fail(shell_ok("minx-eval both --text held.jsonl --json").out);
    cr_expect_float_eq(NUMBER_AT(both, "val_losses.text"), NUMBER_AT(text, "val_loss"), 1e-5);
    cr_expect_float_eq(NUMBER_AT(both, "val_losses.sums"), NUMBER_AT(sums, "loss"), 1e-5);
    cr_expect_gt(fabs(NUMBER_AT(both, "val_losses.sums") - NUMBER_AT(both, "val_losses.text")), 0.1);
    cr_expect(json_object_size(json_at(text, "val_losses")) == 1 &&
              NUMBER_AT(text, "val_losses.text") == NUMBER_AT(text, "val_loss"));
    cr_expect_gt(NUMBER_AT(evaluated_line("few", "--set eval.max_sequences=1"), "val_losses.text"), 1.0);
    Text events =
        text_get(pool_format(test_pool(), "both/%s", strtok((char *)shell_ok("ls both | grep tfevents").out, "\n")));
    cr_expect_not_null(memmem(events.bytes, (size_t)events.size, "val_losses/sums", strlen("val_losses/sums")));
    shell_ok("sed -i 's/\"sums\": [0-9]/\"sums\": 9/' both/metrics.jsonl");
    EXPECT_CONTAINS(shell_run("minx-audit replay both").out, "val_losses: recorded");
}

/* minx-eval gives the loss that the run had on its validation file. */
static json_t *expect_same_loss(const char *recipe, const char *source, const char *file, const char *options)
{
    json_t *run = json_parse_or_fail(
        shell_ok("rm -rf run; cp %s held-%s; minx-train %s --json --set data.sources.%s.validation=held-%s", file, file,
                 recipe, source, file)
            .out);
    json_t *alone = json_parse_or_fail(shell_ok("minx-eval run --text %s --json %s", file, options).out);
    cr_expect_float_eq(NUMBER_AT(alone, "loss"), NUMBER_AT(run, "val_loss"), 1e-5, "%s", file);
    return alone;
}

Test(batches, minx_eval_scores_conversations_as_validation_does_on_any_layout_and_leaves_no_cache)
{
    json_t *alone = expect_same_loss(SUMS, "text", "sums.jsonl", "");
    cr_expect_eq(INTEGER_AT(alone, "tokens"), (int64_t)strlen(shell_ok("cut -d'\"' -f8 sums.jsonl").out));
    shell_ok("mkdir tmp && sed 's/prompt/q/' sums.jsonl >renamed.jsonl");
    cr_expect(
        json_equal(json_parse_or_fail(
                       shell_ok("mpirun -n 4 env TMPDIR=tmp XDG_CACHE_HOME=$PWD/tmp minx-eval run --json --tensor 1 "
                                "--pipeline 2 --text renamed.jsonl --set columns.prompt=q")
                           .out),
                   alone));
    cr_expect_str_empty(shell_ok("find tmp -name 'minx*'").out);
    expect_exit(shell_run("minx-eval run --text sums.jsonl --length 12"), 2, "sequence_length 15 keeps 99%");
    expect_exit(shell_run("minx-eval run --text sums.jsonl --length 12 --set overlong=truncate"), 0, "truncates 25");
    expect_exit(shell_run("minx-eval run --text sums.jsonl --set validation=0.5"), 2, "has no meaning here");
}

Test(batches, minx_eval_packs_documents_as_the_run_did)
{
    const char *recipe = SUMS "--set data.packing=documents --set data.sources.text.field=completion";
    json_t *apart = expect_same_loss(recipe, "text", "sums.jsonl", "--set field=completion");
    ShellRun joined = shell_ok("minx-eval run --text sums.jsonl --json --set field=completion --set packing=concat");
    /* Once they are joined, the first tokens of 39 of the 40 documents are targets too. */
    cr_expect_eq(INTEGER_AT(json_parse_or_fail(joined.out), "tokens"), INTEGER_AT(apart, "tokens") + 39);
}

Test(batches, minx_eval_gives_an_encoder_its_prompts_or_images)
{
    text_put("t5.yaml",
             "{output: run, model: {config: {model_type: t5, vocab_size: 257, d_model: 16, d_kv: 4, d_ff: 16, "
             "num_heads: 2, num_layers: 1}}, data: {sources: {s: {path: sums.jsonl}}}, "
             "curriculum: [{steps: 5, sequence_length: 24, batch_size: 2, learning_rate: 2e-2}]}");
    expect_same_loss("t5.yaml", "s", "sums.jsonl", "");
    shell_ok("for name in llava pictures captions.jsonl captions.yaml; do cp -r '%s'/$name .; done; chmod -R u+w .",
             MODELS);
    expect_same_loss("captions.yaml", "tints", "captions.jsonl", "--length 200");
}
