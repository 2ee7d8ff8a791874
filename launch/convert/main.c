/* minx-convert: its options and help. */
#include "launch/convert/convert.h"

#include "launch/common/open_model.h"

#define AT(member) offsetof(ConvertSettings, member)

static const char *const dtypes[] = {"auto", "f32", "bf16", "f16", "int8", "fp8", NULL};

static const Field options[] = {
    {FIELD("MODEL", FIELD_STRING, AT(model)), .required = true,
     .help = "a Hugging Face folder or hub name, a file of weights, an adapter, a container, a checkpoint or a run"},
    {FIELD("OUT", FIELD_STRING, AT(out)), .required = true,
     .help = "a new folder; or for the weights alone, a file that ends in .safetensors, .pt, .pth or .bin"},
    {FIELD("--to", FIELD_STRING, AT(to)), .required = true, .metavar = "FORMAT",
     .help = "hf, torch, checkpoint or container, which merge an adapter; or peft, for the adapter alone"},
    {FIELD("--dtype", FIELD_CHOICE, AT(dtype)), .choices = dtypes, .metavar = "TYPE",
     .help = "auto keeps each tensor's type, which after training or merging is f32; int8 and fp8 are for containers"},
    {FIELD("--config", FIELD_STRING, AT(config)), .metavar = "FILE",
     .help = "the config.json for a bare file of weights"},
    BASE_OPTION(ConvertSettings, base),
    {FIELD("--shard-size", FIELD_SIZE, AT(shard_bytes)), .default_value = "5GB", .metavar = "SIZE",
     .help = "the maximum size of one shard"},
    {0},
};

int main(int argc, char **argv)
{
    static const Program program = {
        .name = "minx-convert",
        .usage = "MODEL OUT --to hf|torch|checkpoint|container|peft [OPTION]...",
        .summary = "Converts a model's weights, with its config, tokenizer, EOS tokens and chat template.",
        .examples = "  minx-convert runs/demo demo-hf --to hf --dtype bf16\n"
                    "  minx-convert runs/lora lora-adapter --to peft\n"
                    "  minx-convert openai-community/gpt2 gpt2 --to checkpoint\n"
                    "  minx-convert demo-hf demo-container --to container\n"
                    "  minx-convert weights.pt model --to hf --config config.json\n",
        .options = options,
        .settings_size = sizeof(ConvertSettings),
        .run = convert_run,
    };
    return program_main(&program, argc, argv);
}
