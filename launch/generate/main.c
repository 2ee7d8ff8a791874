#include "launch/generate/generate.h"

#define AT(member) offsetof(GenerateSettings, member)

static const Field options[] = {
    MODEL_ARGUMENT(GenerateSettings),
    {"--prompt", FIELD_TEXT, AT(prompt), .placeholder = "TEXT",
     .help = "the text to continue; an empty one starts a document"},
    {"--chat", FIELD_BOOLEAN, AT(chat),
     .help = "answer the prompt as a user's message, through the model's chat template"},
    {"--system", FIELD_TEXT, AT(system), .placeholder = "TEXT", .help = "with --chat: a system message"},
    {"--ids", FIELD_TEXT, AT(ids), .placeholder = "1,2,3", .help = "token ids in place of a prompt"},
    {"--image", FIELD_TEXTS, AT(images), .placeholder = "FILE",
     .help = "a JPEG or PNG file to classify, or for the prompt to refer to; may be repeated"},
    {"--top", FIELD_INTEGER, AT(top), .fallback = "5", .least = 1, .most = 1e9, .placeholder = "N",
     .help = "the labels that a classifier prints"},
    {"--max-tokens", FIELD_INTEGER, AT(max_tokens), .fallback = "256", .most = 0x1p24, .placeholder = "N",
     .help = "the most tokens to add"},
    {"--temperature", FIELD_REAL, AT(temperature), .fallback = "0", .most = 1e6, .placeholder = "T",
     .help = "0 always takes the likeliest token"},
    {"--seed", FIELD_INTEGER, AT(seed), .fallback = "1", .most = 0x1p63, .placeholder = "N", .help = "of the sampling"},
    {"--ignore-eos", FIELD_BOOLEAN, AT(ignore_eos), .help = "go on past the end token"},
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
                   "numerics every layout "
                   "gives the same tokens.",
        .examples = "  minx-generate runs/demo --prompt 'ROMEO:' --temperature 0.8\n"
                    "  minx-generate HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt 'What is rain?'\n"
                    "  minx-generate google/vit-base-patch16-224 --image cat.jpg\n"
                    "  mpirun -n 2 minx-generate runs/demo --ids 72,105 --tensor 2 --json\n",
        .options = options,
        .settings_size = sizeof(GenerateSettings),
        .computes = true,
        .run = generate,
    };
    return program_main(&program, argc, argv);
}
