/* When a container or a checkpoint is used as a model, nothing is loaded that its digests do not cover. */
#include "tests/launch/support/shell.h"

SHELL_SUITE(integrity);

static const char *const uses[] = {
    "minx-generate m --prompt a --max-tokens 1",
    "minx-serve m --port 0",
    "minx-eval m --text text.txt",
    "minx-convert m out --to hf",
    "minx-train recipe.yaml --set output=tuned --set 'model={from: m}' --set tokenizer=\"$FIXTURES/tokenizers/gpt2\"",
    "minx-train recipe.yaml --set output=tuned --set tokenizer=m",
};

typedef struct {
    const char *damage, *message;
    bool is_of_weights; /* the last of the uses reads no weights, and so does not notice */
} Damage;

static void damages_check(const Damage *damages, int count)
{
    for (const Damage *damage = damages; damage < damages + count; damage++) {
        shell_ok("rm -rf m tuned && cp -r intact m && %s", damage->damage);
        int use_count = damage->is_of_weights ? COUNT_OF(uses) - 1 : COUNT_OF(uses);
        for (int i = 0; i < use_count; i++)
            expect_exit(shell_run("%s", uses[i]), 2, damage->message);
    }
}

#define TRAIN                                                                                    \
    "minx-train recipe.yaml --stop-after 1 --set tokenizer=\"$FIXTURES/tokenizers/gpt2\" --set " \
    "model.config.vocab_size=600"
#define FLIP(file) "printf '\\1\\2' | dd of=m/" file " bs=1 seek=20000 conv=notrunc"

Test(integrity, every_use_of_a_checkpoint_checks_all_of_it)
{
    static const Damage damages[] = {
        {"sed -i 's/\"rms_norm_eps\": [^,]*/\"rms_norm_eps\": 1/' m/manifest.json", "its self_sha256 is wrong"},
        {"echo >>m/tokenizer.json", "tokenizer.json is damaged"},
        {"echo '{{ 1 }}' >m/chat_template.jinja", "chat_template.jinja is not in the manifest"},
        {.damage = FLIP("rank-00000.h5"), .message = "rank-00000.h5 is damaged", .is_of_weights = true},
    };
    shell_ok(TRAIN " && mv run/checkpoints/step-* intact");
    damages_check(damages, COUNT_OF(damages));
}

Test(integrity, every_use_of_a_container_checks_all_of_it)
{
    static const Damage damages[] = {
        {"sed -i 's/k_proj/@/; s/v_proj/k_proj/; s/@/v_proj/' m/container.json", "its self_sha256 is wrong"},
        {"echo >>m/generation_config.json", "generation_config.json does not have the SHA-256"},
        {"echo '{{ 1 }}' >m/chat_template.jinja", "chat_template.jinja is not in the container's index"},
        {.damage = FLIP("weights-00001.bin"), .message = "weights-00001.bin is damaged", .is_of_weights = true},
    };
    shell_ok(TRAIN " && minx-convert run intact --to container");
    damages_check(damages, COUNT_OF(damages));
}

Test(integrity, a_checkpoint_that_changes_after_its_verification_is_not_used)
{
    shell_ok(TRAIN " && mv run/checkpoints/step-* m && sleep 0.05");
    ShellRun run =
        shell_start("exec " ON_FAULTY_DISK "DISK_HOLD='*-00001-of-*' minx-convert m out --to hf --shard-size 4KB");
    file_wait("held");
    shell_ok(FLIP("rank-00000.h5") " && touch released");
    shell_finish(&run);
    expect_exit(run, 2, "rank-00000.h5 is damaged");
    cr_expect(path_is_absent("out"));
}

Test(integrity, a_pytorch_archive_is_checked_against_its_own_checksums)
{
    shell_ok("minx-convert " MODELS "/llama m --to torch && " FLIP("pytorch_model.bin"));
    expect_exit(shell_run("minx-generate m --ids 1"), 2, "does not have its CRC-32");
}
