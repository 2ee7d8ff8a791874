#include "launch/generate/generate.h"

#define AT(member) offsetof(GenerateSettings, member)

static const Field options[] = {
    {"MODEL", FIELD_TEXT, AT(model), .required = true, .help = "a checkpoint, or a run's folder for its newest"},
    {"--prompt", FIELD_TEXT, AT(prompt), .placeholder = "TEXT",
     .help = "the text to continue; an empty one starts a document"},
    {"--ids", FIELD_TEXT, AT(ids), .placeholder = "1,2,3", .help = "token ids in place of a prompt"},
    {"--max-tokens", FIELD_INTEGER, AT(max_tokens), .fallback = "256", .most = 0x1p24, .placeholder = "N",
     .help = "the most tokens to add"},
    {"--temperature", FIELD_REAL, AT(temperature), .fallback = "0", .most = 1e6, .placeholder = "T",
     .help = "0 always takes the likeliest token"},
    {"--seed", FIELD_INTEGER, AT(seed), .fallback = "1", .most = 0x1p63, .placeholder = "N", .help = "of the sampling"},
    {"--ignore-eos", FIELD_BOOLEAN, AT(ignore_eos), .help = "go on past the end token"},
    {"--tensor", FIELD_AUTO, AT(tensor), .least = 1, .most = 1e6, .placeholder = "N",
     .help = "ranks that share each layer (default: as many as the model allows)"},
    {"--pipeline", FIELD_AUTO, AT(pipeline), .least = 1, .most = 1e6, .placeholder = "N",
     .help = "stages that the layers are split into (default 1)"},
    {"--numerics", FIELD_CHOICE, AT(numerics), .choices = numerics_names, .placeholder = "NAME",
     .help = "the arithmetic"},
    {0},
};

int main(int argc, char **argv)
{
    static const Program program = {
        .name = "minx-generate",
        .usage = "MODEL --prompt TEXT [OPTION]...",
        .summary = "Prints a model's continuation of a prompt, alone or under mpirun. In exact numerics every layout "
                   "gives the same tokens.",
        .examples = "  minx-generate runs/demo --prompt 'ROMEO:' --temperature 0.8\n"
                    "  mpirun -n 2 minx-generate runs/demo --ids 72,105 --tensor 2 --json\n",
        .options = options,
        .settings_size = sizeof(GenerateSettings),
        .computes = true,
        .run = generate,
    };
    return program_main(&program, argc, argv);
}
