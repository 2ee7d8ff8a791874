/* Runs that start from a model on the hub. */
#include <stdlib.h>

#include "tests/launch/support/shell.h"
#include "tests/support/mock_hub.h"

#define MERGES SOURCE_FOLDER "/tests/fixtures/tokenizers/gpt2-merges"

enum { CONFIG, WEIGHTS, VOCABULARY, FILE_COUNT = 4 };

static MockFile first[FILE_COUNT + 1], second[FILE_COUNT + 1];
static MockHub hub = {first};

static void model_publish(MockFile *files, int seed)
{
    shell_ok("minx-train tune.yaml --set output=seed-%d --set seed=%d --stop-after 1 --set "
             "'model={config: {model_type: gpt2, vocab_size: 512, n_embd: 8, n_layer: 1, n_head: 2}}' && "
             "rm -rf model && minx-convert seed-%d model --to hf && rm model/tokenizer*",
             seed, seed, seed);
    const char *paths[] = {"model/config.json", "model/model.safetensors", MERGES "/vocab.json", MERGES "/merges.txt"};
    for (int i = 0; i < FILE_COUNT; i++) {
        Text content = text_get(paths[i]);
        files[i] = (MockFile){.name = basename(paths[i]), .content = content.bytes, .size = content.size};
    }
}

static void hub_enter(void)
{
    shell_enter();
    text_put("tune.yaml", "output: run\nmodel: {from: " MOCK_MODEL "}\ndata: {sources: {text: {path: text.txt}}}\n"
                          "curriculum: [{steps: 3, sequence_length: 8, batch_size: 2, learning_rate: 0.01}]\n");
    model_publish(first, 1);
    mock_hub_start(&hub);
}

static void hub_leave(void)
{
    mock_hub_stop(&hub);
    suite_leave();
}

TestSuite(hub, .init = hub_enter, .fini = hub_leave, .timeout = 600);

static const char *fingerprint_of(const char *options)
{
    return TEXT_AT(json_parse_or_fail(shell_ok("minx-train tune.yaml --json %s", options).out), "fingerprint");
}

Test(hub, a_resume_a_fork_and_a_replay_keep_their_commit_when_the_branch_moves)
{
    const char *named = "--set tokenizer=" MOCK_MODEL;
    const char *unbroken = fingerprint_of("--set output=unbroken");
    shell_ok("minx-train tune.yaml --stop-after 1 %s", named);
    model_publish(second, 2);
    second[FILE_COUNT - 1] = (MockFile){"merges.txt", "t h\n"};
    hub.moved = second;
    cr_expect_str_neq(fingerprint_of("--set output=later"), unbroken);
    EXPECT_CONTAINS(text_get("later/recipe.resolved.yaml").bytes, MOCK_MODEL "@" MOCK_NEXT_COMMIT);

    hub.requests = 0;
    expect_exit(shell_run("minx-train tune.yaml --set model.from=" MOCK_MODEL "@" MOCK_NEXT_COMMIT), 2,
                "model.from was " MOCK_MODEL "@" MOCK_COMMIT);
    cr_expect_str_eq(fingerprint_of("--fork run --set output=fork"), unbroken);
    cr_expect_str_eq(fingerprint_of(named), unbroken);
    shell_ok("minx-audit replay run");
    cr_expect_eq(hub.requests, 0);
}

Test(hub, a_fork_keeps_its_commit_when_only_the_pin_of_its_parent_is_left)
{
    const char *fork = "--set output=fork --fork run/checkpoints/step-00000001";
    const char *unbroken = fingerprint_of("--set output=unbroken");
    shell_ok("minx-train tune.yaml --stop-after 1");
    cr_assert_eq(shell_run(ON_FAULTY_DISK "DISK_FULL='*.h5' minx-train tune.yaml %s", fork).status, 1);
    shell_ok("rm -r run/checkpoints/step-00000001");
    model_publish(second, 2);
    hub.moved = second;
    cr_expect_str_eq(fingerprint_of(fork), unbroken);
}

/* As on another host, rank 1 has a cache of its own and lacks the variable. */
Test(hub, no_rank_sends_a_token_that_rank_0_withholds)
{
    setenv("HF_TOKEN", "hf_secret", true);
    shell_ok("mpirun -n 1 env HF_HUB_DISABLE_IMPLICIT_TOKEN=1 minx-train tune.yaml : "
             "-n 1 env HF_HOME=other minx-train tune.yaml");
    cr_expect(path_exists("other/hub"));
    cr_expect_eq(hub.tokens, 0);
}

Test(hub, ranks_take_the_commit_that_one_finds_and_no_file_keeps_the_token)
{
    hub.token = "hf_secret";
    setenv("HF_TOKEN", hub.token, true);
    ShellRun run = shell_ok("mpirun -n 2 minx-train tune.yaml");
    cr_expect_eq(hub.api_requests, 1);
    cr_expect(!strstr(run.err, hub.token) && !strstr(run.out, hub.token));
    cr_expect_eq(shell_run("grep -r \"$HF_TOKEN\" run home").status, 1);
    hub.requests = 0;
    shell_ok("mpirun -n 2 minx-generate " MOCK_MODEL " --prompt the --max-tokens 2");
    cr_expect_eq(hub.requests, 1);
}

Test(hub, a_model_whose_tokenizer_is_not_found_reads_bytes_only_if_asked)
{
    first[VOCABULARY].name = "unrelated";
    expect_exit(shell_run("minx-train tune.yaml"), 2, "model.from has no tokenizer");
    expect_exit(shell_run("minx-train tune.yaml --set model.from=model"), 2, "model.from has no tokenizer");
    shell_ok("minx-train tune.yaml --set tokenizer=bytes");
}

/* An earlier MINX fell back on the byte tokenizer. Its checkpoints were those of a run that asks for bytes, as here. */
Test(hub, a_run_that_fell_back_on_bytes_stops_with_the_cause_and_can_be_forked)
{
    shell_ok("minx-train tune.yaml --set tokenizer=bytes --stop-after 1");
    ShellRun run = shell_run("minx-train tune.yaml");
    expect_exit(run, 2, "an earlier MINX missed its vocab.json");
    EXPECT_CONTAINS(run.err, "add --fork");
    shell_ok("minx-train tune.yaml --fork run --set output=fork && minx-audit replay fork");
    cr_expect_str_eq(shell_ok("minx-data tokenize fork --file text.txt").out,
                     shell_ok("minx-data tokenize " MERGES " --file text.txt").out);
}
