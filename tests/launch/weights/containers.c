/* Writing, verifying and refusing containers. */
#include <math.h>

#include "core/math/rng.h"
#include "tests/launch/support/shell.h"

SHELL_SUITE(containers);

#define GENERATE "minx-generate c --ids 1,2,3 --max-tokens 5 --json"

static void container_make(const char *family)
{
    shell_ok("minx-convert " MODELS "/%s c --to container --shard-size 40KB", family);
}

Test(containers, a_container_gives_its_models_bits_and_its_tensors_back)
{
    static const char *const families[] = {"gpt2", "minimax", "t5", "llava"};
    for (int i = 0; i < COUNT_OF(families); i++) {
        container_make(families[i]);
        cr_expect_str_eq(shell_ok(GENERATE).out,
                         shell_ok("minx-generate " MODELS "/%s --ids 1,2,3 --max-tokens 5 --json", families[i]).out);
        shell_ok(
            "minx-convert " MODELS "/%s direct --to hf && minx-convert c back --to hf && diff -r direct back && "
            "minx-convert back again --to container --shard-size 40KB && diff -r c again && rm -r c direct back again",
            families[i]);
    }
}

Test(containers, a_lower_precision_rounds_as_an_export_does)
{
    shell_ok("minx-train recipe.yaml --stop-after 1 && minx-convert run c --to container --dtype bf16 && "
             "minx-convert run direct --to hf --dtype bf16 && minx-convert c back --to hf && diff -r direct back");
    cr_expect_str_eq(shell_ok("minx-eval c --text text.txt --json").out,
                     shell_ok("minx-eval direct --text text.txt --json").out);
}

Test(containers, the_stored_container_of_format_1_runs)
{
    json_t *result =
        json_parse_or_fail(shell_ok("minx-eval " SOURCE_FOLDER "/tests/fixtures/container-1 --inputs " MODELS
                                    "/mixtral-balanced/expected.safetensors --json")
                               .out);
    cr_expect(json_is_true(json_at(result, "passed")));
}

Test(containers, it_is_verified_once_and_again_when_a_file_is_replaced)
{
    container_make("llama");
    expect_exit(shell_run("chmod -R a-w c && " GENERATE), 0, "verifying [####################]");
    cr_expect(!strstr(shell_ok(GENERATE).err, "verifying"));
    expect_exit(
        shell_run("chmod -R u+w c && cp -p c/weights-00002.bin copy && mv copy c/weights-00002.bin && " GENERATE), 0,
        "verifying [####################]");
    expect_exit(shell_run("XDG_CACHE_HOME=text.txt " GENERATE), 0, "will be verified again next time");
    expect_exit(shell_run("minx-audit verify c"), 0, "verifying [####################]");
}

Test(containers, any_flipped_byte_is_refused_though_the_file_keeps_its_times)
{
    container_make("llama");
    shell_ok(GENERATE);
    StringList names;
    ASSERT_OK(folder_list(test_pool(), "c", &names, test_error()));
    for (int seed = 0; seed < 4 * names.count; seed++) {
        Rng rng = rng_create("flips", seed);
        const char *path = path_join(test_pool(), "c", names.items[seed % names.count]);
        Text text = text_get(path);
        int64_t at = rng_integer(&rng, 0, text.size - 1);
        shell_ok("cp -p %s kept", path);
        text.bytes[at] = (char)(text.bytes[at] ^ 1 << rng_integer(&rng, 0, 7));
        bytes_put(path, text.bytes, text.size);
        ShellRun run = shell_run("touch -r kept %s && " GENERATE, path);
        cr_expect(run.status == 2 && !run.out[0] && strstr(run.err, " c"), "%s, byte %d: %s", path, (int)at, run.err);
        shell_ok("cat kept > %s", path);
    }
}

Test(containers, a_locked_container_runs)
{
    container_make("llama");
    cr_expect_str_eq(shell_ok("minx-audit lock c >c.lock && " GENERATE " --locked c.lock").out, shell_ok(GENERATE).out);
}

Test(containers, damage_is_named)
{
    static const char *const cases[][2] = {
        {"cp c/weights-00001.bin x && printf x | dd of=x bs=1 seek=5000 conv=notrunc && mv x c/weights-00001.bin",
         "weights-00001.bin is damaged: bytes 0 to"},
        {"truncate -s 4096 c/weights-00002.bin", "weights-00002.bin has 4,096 bytes"},
        {"rm c/weights-00002.bin && mkfifo c/weights-00002.bin", "weights-00002.bin is not a plain file"},
        {"rm c/weights-00002.bin", "cannot open c/weights-00002.bin"},
        {"sed -i s/1e-06/1e-05/ c/config.json", "config.json does not have the SHA-256"},
        {"mv c/weights-00001.bin . && sed -i s,weights-00001,../weights-00001, c/container.json",
         "which is not a file in the container's own folder"},
        {"sed -i \"s,weights-00001,$PWD/c/weights-00001,\" c/container.json",
         "which is not a file in the container's own folder"},
        {"sed -i '0,/\"offset\": 0/s//\"offset\": 4096000/' c/container.json", "outside the container's files"},
        {"sed -i 's/\"format_version\": 2/\"format_version\": 3/' c/container.json", "is in container format 3"},
        {"sed -i 's/\"format_version\": 2/\"format_version\": 1/' c/container.json", "its self_sha256 is wrong"},
        {"sed -i 's/\"self_sha256\": .*/\"self_sha256\": null/' c/container.json", "its self_sha256 is missing"},
    };
    container_make("llama");
    shell_ok(GENERATE " && cp -r c sound");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        shell_ok("%s", cases[i][0]);
        expect_exit(shell_run(GENERATE), 2, cases[i][1]);
        expect_exit(shell_run("minx-audit verify c"), strstr(cases[i][1], "container format") ? 2 : 1, cases[i][1]);
        shell_ok("rm -r c && cp -r sound c");
    }
}

/* Each is compared with its dequantized values, which an export holds. int8 scales the finished sum, and so rounds
 * differently. */
Test(containers, quantized_weights_stay_close_and_give_the_same_bits_on_any_ranks)
{
    shell_ok(
        "minx-train recipe.yaml --stop-after 1 --set 'model.config={model_type: mixtral, num_local_experts: 3, "
        "vocab_size: 301, hidden_size: 300, intermediate_size: 70, num_hidden_layers: 1, num_attention_heads: 3}'");
    shell_ok("head -c 200 text.txt > short.txt");
    double exact = NUMBER_AT(json_parse_or_fail(shell_ok("minx-eval %s --text short.txt --json", "run").out), "loss");
    static const struct {
        const char *dtype;
        double tolerance;
    } cases[] = {{"int8", 1e-5}, {"fp8", 0.0}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        shell_ok("rm -rf c wide; minx-convert run c --to container --dtype %s && minx-convert c wide --to hf",
                 cases[i].dtype);
        cr_expect_lt(path_size("c/weights-00001.bin"), path_size("wide/model.safetensors") / 3);
        double loss = NUMBER_AT(json_parse_or_fail(shell_ok("minx-eval %s --text short.txt --json", "c").out), "loss");
        cr_expect(loss != exact && fabs(loss - exact) < 0.01 * exact);
        cr_expect_float_eq(
            loss, NUMBER_AT(json_parse_or_fail(shell_ok("minx-eval %s --text short.txt --json", "wide").out), "loss"),
            cases[i].tolerance);
        cr_expect_str_eq(shell_ok("mpirun -n 3 " GENERATE).out, shell_ok(GENERATE " --kernels reference").out);
    }
    expect_exit(shell_run("minx-convert run x --to hf --dtype int8"), 2, "only a container holds int8");
}

Test(containers, a_model_in_fp8_keeps_its_codes_and_scales)
{
    container_make("minimax-fp8");
    EXPECT_CONTAINS(text_get("c/container.json").bytes, "\"fp8\"");
    shell_ok("minx-convert " MODELS
             "/minimax-fp8 direct --to hf && minx-convert c back --to hf && diff -r direct back");
    cr_expect_str_eq(shell_ok(GENERATE).out, shell_ok("minx-generate direct --ids 1,2,3 --max-tokens 5 --json").out);
}
