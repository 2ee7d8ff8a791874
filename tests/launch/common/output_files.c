/* Options that name an output harm no other file, and conversions are as private as their models. */
#include <signal.h>

#include "tests/launch/support/shell.h"

SHELL_SUITE(outputs);

Test(outputs, an_output_takes_the_place_only_of_its_own_kind)
{
    static const char *const commands[] = {
        "minx-audit report run --output",
        "minx-generate run --prompt a --max-tokens 1 --events",
        "minx-eval m --inputs m/expected.safetensors --save",
        "minx-audit roofline --tiny --only embed --events",
    };
    static const char *const own[] = {"report.html", "events.jsonl", "logits.safetensors", "events.jsonl"};
    static const char *const others[] = {"run/metrics.jsonl", "m/model.safetensors", "m/expected.safetensors",
                                         "page.html",         "log.jsonl",           "link"};
    const char *state = "cat run/metrics.jsonl m/* *.html *.jsonl *.safetensors | cksum";
    shell_ok("minx-train recipe.yaml --stop-after 1 && cp -r " MODELS
             "/llama m && chmod -R u+w m && ln -s text.txt link");
    text_put("page.html", "<!DOCTYPE html>\n<title>Mine</title>");
    text_put("log.jsonl", "{\"event\": \"click\", \"time\": 3}\n");
    for (int i = 0; i < COUNT_OF(commands); i++)
        shell_ok("%s %s && %s %s", commands[i], own[i], commands[i], own[i]);
    const char *before = shell_ok("%s", state).out;
    for (int i = 0; i < COUNT_OF(commands); i++) {
        for (int j = 0; j < COUNT_OF(others); j++)
            expect_exit(shell_run("%s %s", commands[i], others[j]), 2, "choose another name");
        expect_exit(shell_run("%s %s", commands[i], own[(i + 1) % COUNT_OF(own)]), 2, "holds something other than");
    }
    expect_exit(shell_run("minx-serve run --port 0 --events m/model.safetensors"), 2, "would append to m/model");
    expect_exit(shell_run("minx-eval run --text events.jsonl --events events.jsonl"), 2, "which this command reads");
    expect_exit(shell_run("mkdir notes && cp text.txt notes/matrix.md && minx-audit poc-matrix m --output notes"), 2,
                "would replace notes/matrix.md");
    expect_exit(shell_run("mkfifo pipe && %s pipe", commands[2]), 2, "cannot be a file");
    cr_expect_str_eq(shell_ok("%s", state).out, before);
    EXPECT_CONTAINS(shell_ok("echo before >&2; %s /dev/stderr", commands[1]).err, "{\"event\": \"start\"");
}

static const char *converted_modes(const char *arguments)
{
    return shell_ok("umask 022; rm -rf out*; minx-convert %s >&2 && find out* -printf '%%y%%m\\n' | sort -u | xargs",
                    arguments)
        .out;
}

Test(outputs, a_conversion_has_no_wider_permissions_than_its_model)
{
    shell_ok("mkdir -m 755 m && install -m 644 " MODELS "/llama/config.json " MODELS "/llama/model.safetensors m");
    cr_expect_str_eq(converted_modes("m out --to container"), "d755 f644\n");
    shell_ok("mv out container && chmod 750 container && chmod 600 m/model.safetensors");
    cr_expect_str_eq(converted_modes("container out --to hf"), "d750 f640\n");
    cr_expect_str_eq(converted_modes("m out --to container"), "d700 f600\n");
    cr_expect_str_eq(converted_modes("m out --to checkpoint"), "d700 f600\n");
    shell_ok("mv out checkpoint && chmod 755 checkpoint");
    cr_expect_str_eq(converted_modes("checkpoint out.pt --to torch"), "f600\n");
}

Test(outputs, the_next_conversion_clears_away_a_killed_one)
{
    cr_expect_eq(shell_run(ON_FAULTY_DISK "DISK_KILL_AT=1 minx-convert " MODELS "/llama out --to hf").status,
                 128 + SIGKILL);
    EXPECT_CONTAINS(folder_listing("."), ".draft");
    shell_ok("minx-convert " MODELS "/llama out --to hf");
    cr_expect_str_eq(folder_listing("."), "out recipe.yaml text.txt");
}

Test(outputs, the_checkpoints_of_a_fine_tune_or_a_fork_are_as_private_as_its_start)
{
    const char *train = "umask 022 && minx-train recipe.yaml";
    shell_ok("%s --stop-after 1 && minx-convert run m --to hf && chmod 644 m/*", train);
    shell_ok("%s --set model.from=m --set output=open --stop-after 1 && chmod 600 m/*.safetensors", train);
    expect_exit(shell_run("%s --set model.from=m --set output=tuned --stop-after 1", train), 0,
                "like its source, tuned/checkpoints is for you only");
    shell_ok("%s --set model.from=m --fork tuned --set output=forked --stop-after 2", train);
    cr_expect_str_eq(shell_ok("stat -c %%a open/checkpoints tuned/checkpoints forked/checkpoints").out,
                     "755\n700\n700\n");
}
