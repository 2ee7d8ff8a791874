/* The command line of minx-generate. */
#include "launch/generate/generate.h"

#define AT(member) offsetof(GenerateSettings, member)

static const Field options[] = {
    MODEL_ARGUMENT(GenerateSettings),
    {FIELD("--prompt", FIELD_STRING, AT(prompt)), .metavar = "TEXT",
     .help = "the text to continue; an empty one starts a document"},
    {FIELD("--chat", FIELD_BOOLEAN, AT(chat)),
     .help = "answer the prompt as a user's message, through the model's chat template"},
    {FIELD("--system", FIELD_STRING, AT(system)), .metavar = "TEXT", .help = "with --chat: a system message"},
    {FIELD("--ids", FIELD_STRING, AT(ids)), .metavar = "1,2,3", .help = "token ids in place of a prompt"},
    {FIELD("--image", FIELD_STRING_LIST, AT(images)), .metavar = "FILE",
     .help = "a JPEG or PNG file to classify, or for the prompt to refer to; may be repeated"},
    {FIELD("--top", FIELD_INTEGER, AT(top)), .default_value = "5", .min = 1, .max = 1e9, .metavar = "N",
     .help = "the labels that a classifier prints"},
    {FIELD("--max-tokens", FIELD_INTEGER, AT(max_tokens)), .max = GENERATE_MAX_TOKENS, .metavar = "N",
     .help = "the most tokens to add (default: the model's, else 256)"},
    {FIELD("--temperature", FIELD_REAL, AT(sampling.temperature)), .default_value = "0", .max = 1e6, .metavar = "T",
     .help = "0 is greedy decoding"},
    {FIELD("--temp", FIELD_REAL, AT(sampling.temperature)), .max = 1e6, .metavar = "T",
     .help = "the same as --temperature"},
    {FIELD("--min-p", FIELD_REAL, AT(sampling.min_p)), .max = 1, .metavar = "P",
     .help = "sample no token that is less than P times as likely as the likeliest (default: the model's, else 0)"},
    {FIELD("--top-k", FIELD_INTEGER, AT(sampling.top_k)), .min = -1, .max = 1e9, .metavar = "K",
     .help = "sample from the K likeliest tokens (default: the model's, else 0, which is all)"},
    {FIELD("--top-p", FIELD_REAL, AT(sampling.top_p)), .max = 1, .metavar = "P",
     .help = "sample from the fewest tokens whose probabilities add up to P (default: the model's, else 1)"},
    {FIELD("--repeat-penalty", FIELD_REAL, AT(sampling.repetition_penalty)), .min = 1e-6, .max = 1e6, .metavar = "X",
     .help = "above 1, it penalises every token of the prompt and the output (default: the model's, else 1)"},
    {FIELD("--presence-penalty", FIELD_REAL, AT(sampling.presence_penalty)), .default_value = "0", .min = -2, .max = 2,
     .metavar = "X", .help = "subtracted from the logit of each token in the output so far"},
    {FIELD("--frequency-penalty", FIELD_REAL, AT(sampling.frequency_penalty)), .default_value = "0", .min = -2,
     .max = 2, .metavar = "X", .help = "the same, for every time that the token came"},
    {FIELD("--logit-bias", FIELD_STRING_LIST, AT(logit_bias)), .metavar = "ID+X",
     .help = "add to a token's logit, or with ID-X take from it, up to 100; may be repeated"},
    {FIELD("--seed", FIELD_INTEGER, AT(sampling.seed)), .default_value = "1", .max = 0x1p63, .metavar = "N",
     .help = "the random seed for sampling"},
    {FIELD("--ignore-eos", FIELD_BOOLEAN, AT(ignore_eos)), .help = "go on past the EOS token"},
    GENERATION_CONFIG_OPTION(GenerateSettings),
    LAYOUT_OPTIONS(GenerateSettings),
    MEMORY_OPTIONS(GenerateSettings),
    {0},
};

int main(int argc, char **argv)
{
    static const Program program = {
        .name = "minx-generate",
        .usage = "MODEL --prompt TEXT [OPTION]...\n"
                 "       minx-generate CLASSIFIER --image FILE [OPTION]...",
        .summary = "Prints a model's continuation of a prompt, or an image's labels, alone or under mpirun. In exact "
                   "numerics every layout gives the same tokens.",
        .examples = "  minx-generate runs/demo --prompt 'ROMEO:' --temperature 0.8 --top-p 0.95\n"
                    "  minx-generate HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt 'What is rain?'\n"
                    "  minx-generate google/vit-base-patch16-224 --image cat.jpg\n"
                    "  mpirun -n 2 minx-generate runs/demo --ids 72,105 --tensor 2 --json\n",
        .options = options,
        .settings_size = sizeof(GenerateSettings),
        .needs_device = true,
        .run = generate,
    };
    return program_main(&program, argc, argv);
}
