/* The command-line options that minx-serve, minx-generate and minx-eval share. The macros are rows of an option table,
 * for a struct `Settings` that has an InferenceSettings named `inference`. */
#pragma once

#include "launch/common/lock_option.h"
#include "launch/common/open_model.h"
#include "models/nn/numerics.h"

typedef struct {
    const char *model;
    const char *base;   /* of an adapter, or NULL */
    const char *locked; /* the path of a lock file, or NULL */
    int64_t tensor, pipeline, expert;
    bool pipeline_uses_all_ranks; /* without --pipeline, that axis takes the ranks that the others leave over */
    NumericsChoice numerics;
    int64_t memory_budget;
    const char *events;

    bool dry_run;
    /* With either of these, a dry run plans for other ranks than this job's. */
    const char *hardware;
    int64_t ranks;
} InferenceSettings;

static inline bool inference_settings_simulate_ranks(const InferenceSettings *settings)
{
    return settings->hardware || settings->ranks;
}

#define MODEL_ARGUMENT(Settings)                                                                                  \
    {                                                                                                             \
        FIELD("MODEL", FIELD_STRING, offsetof(Settings, inference.model)),                                        \
            .required = true,                                                                                     \
            .help = "a Hugging Face folder or hub name, an adapter, a container, a checkpoint, or a run's folder" \
    }
#define LAYOUT_OPTIONS(Settings)                                                                                    \
    {FIELD("--tensor", FIELD_AUTO, offsetof(Settings, inference.tensor)), .min = 1, .max = 1e6, .metavar = "N",     \
     .help = "the tensor-parallel size (default: as many as the model allows)"},                                    \
        {FIELD("--pipeline", FIELD_AUTO, offsetof(Settings, inference.pipeline)), .min = 1, .max = 1e6,             \
         .metavar = "N", .help = "the pipeline-parallel size (default 1; for a server, all ranks left)"},           \
        {FIELD("--expert", FIELD_AUTO, offsetof(Settings, inference.expert)), .min = 1, .max = 1e6, .metavar = "N", \
         .help = "the expert-parallel size, for a MoE (default: the least with which it fits)"},                    \
        BASE_OPTION(Settings, inference.base), LOCKED_OPTION(Settings, inference.locked),                           \
    {                                                                                                               \
        FIELD("--numerics", FIELD_CHOICE, offsetof(Settings, inference.numerics)),                                  \
            .choices = numerics_names, .metavar = "NAME", .help = "the arithmetic"                                  \
    }

#define MEMORY_OPTIONS(Settings)                                                                                \
    {FIELD("--memory-budget", FIELD_SIZE, offsetof(Settings, inference.memory_budget)), .metavar = "SIZE",      \
     .help = "the most that a rank may use, such as 600MiB; a container's other weights stream from the disk"}, \
        {FIELD("--events", FIELD_STRING, offsetof(Settings, inference.events)), .metavar = "FILE",              \
         .help = "append the plan, the phases, the reads and the peak memory, as JSON Lines"},                  \
        {FIELD("--dry-run", FIELD_BOOLEAN, offsetof(Settings, inference.dry_run)),                              \
         .help = "print the layout and the memory plan, and read no weights"},                                  \
        {FIELD("--hardware", FIELD_STRING, offsetof(Settings, inference.hardware)), .metavar = "PROFILE",       \
         .help = "with --dry-run: plan for cpu, a100, h100, h200 or a profile's file"},                         \
    {                                                                                                           \
        FIELD("--ranks", FIELD_INTEGER, offsetof(Settings, inference.ranks)),                                   \
            .min = 1, .max = 1e6, .metavar = "N",                                                               \
            .help = "with --dry-run: plan for this many ranks (default with --hardware: the fewest that fit)"   \
    }
