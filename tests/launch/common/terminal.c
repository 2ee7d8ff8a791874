/* Names, and what a model writes, stay text in all that the programs print. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "tests/launch/support/shell.h"

SHELL_SUITE(terminal);

/* ESC, U+009B, U+202E with its U+202C, DEL and a line feed, for YAML and as they are. */
#define ESCAPED_NAME "a\\e[2J\\u009b2J\\u202e\\u202c\\x7f\\nForged"
#define NAME "a\033[2J\302\2332J\342\200\256\342\200\254\177\nForged"

static void expect_plain(const char *output, const char *command)
{
    cr_expect(text_is_utf8(text_of(output)) && !strpbrk(output, "\033\177") && !strstr(output, "\302\233") &&
                  !strstr(output, "\342\200\256\342\200\254") && !strstr(output, "\nForged"),
              "%s printed: %s", command, output);
}

Test(terminal, no_name_of_a_stage_a_source_or_a_folder_can_send_it_control_codes)
{
    setenv("NAME", NAME, true);
    text_put("odd.yaml", "output: \"" ESCAPED_NAME "\"\n"
                         "model: {config: {model_type: gpt2, vocab_size: 257, n_embd: 8, n_layer: 1, n_head: 1}}\n"
                         "data: {sources: {\"" ESCAPED_NAME "\": {path: text.txt}}}\n"
                         "curriculum: [{name: \"" ESCAPED_NAME "\", steps: 1, sequence_length: 4, batch_size: 1, "
                         "learning_rate: 0.01}]\n");
    const char *commands[] = {
        "minx-train odd.yaml --dry-run",
        "minx-train odd.yaml",
        "minx-train odd.yaml --dry-run --json",
        "minx-data prepare odd.yaml",
        "minx-data batch odd.yaml --step 1",
        "minx-convert \"$NAME\" \"$NAME\233.hf\" --to hf",
        "minx-train recipe.yaml --stop-after 1 && minx-audit diff run \"$NAME\"",
        "minx-audit verify \"$NAME\233\"",
        "minx-eval \"$NAME\" --text \"$NAME\233.txt\"",
    };
    for (int i = 0; i < COUNT_OF(commands); i++) {
        const char *output = shell_run("(%s) 2>&1", commands[i]).out;
        EXPECT_CONTAINS(output, "[2J");
        expect_plain(output, commands[i]);
    }
    ShellRun run = shell_ok("minx-data batch odd.yaml --step 1 --json");
    expect_plain(run.out, "--json");
    cr_expect_str_eq(TEXT_AT(json_parse_or_fail(run.out), "stage"), NAME);
}

#define ESCAPES "minx-generate \"$FIXTURES/format-1\" --prompt a --max-tokens 3 --logit-bias 27+100"

Test(terminal, generated_text_is_sanitized_on_a_terminal_and_whole_in_a_file)
{
    const char *launchers[] = {"", "mpirun -n 1"};
    int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    cr_assert(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    for (int i = 0; i < COUNT_OF(launchers); i++) {
        cr_expect_str_eq(shell_ok("%s " ESCAPES, launchers[i]).out, "\033\033\033\n");
        shell_ok("%s " ESCAPES " >%s", launchers[i], ptsname(terminal));
        char shown[64] = "";
        for (size_t size = 0; size + 1 < sizeof shown && read(terminal, shown + size, 1) == 1;)
            size++;
        cr_expect(text_starts_with(text_of(shown), "???\r"), "%s", shown);
    }
    close(terminal);
}
