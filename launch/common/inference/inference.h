/* What the programs that run a model without training it do alike: open it, place it on the ranks, and load it. */
#pragma once

#include "data/chat/image_chat.h"
#include "launch/common/lock_option.h"
#include "models/inference/engine/engine.h"
#include "models/inference/scorer.h"
#include "models/weights/assets/model_assets.h"

typedef struct {
    const char *model, *locked;
    int64_t tensor, pipeline;
    NumericsChoice numerics;
    bool pipeline_uses_all_ranks; /* unless its size is given, it takes the ranks that the tensor axis leaves over */
    int64_t memory_budget;
    const char *events;
    bool dry_run;
    const char *hardware; /* these two are for a dry run */
    int64_t ranks;
} InferenceSettings;

/* The rows of an option table, for settings with a member `inference`. */
#define MODEL_ARGUMENT(Settings)                                                                                     \
    {                                                                                                                \
        FIELD("MODEL", FIELD_STRING, offsetof(Settings, inference.model)),                                           \
            .required = true,                                                                                        \
            .help = "a Hugging Face folder or hub name, a container, a checkpoint, or a run's folder for its newest" \
    }
#define LAYOUT_OPTIONS(Settings)                                                                                \
    {FIELD("--tensor", FIELD_AUTO, offsetof(Settings, inference.tensor)), .min = 1, .max = 1e6, .metavar = "N", \
     .help = "ranks that share each layer (default: as many as the model allows)"},                             \
        {FIELD("--pipeline", FIELD_AUTO, offsetof(Settings, inference.pipeline)), .min = 1, .max = 1e6,         \
         .metavar = "N", .help = "stages that the layers are split into (default 1; a server: all left)"},      \
        LOCKED_OPTION(Settings, inference.locked),                                                              \
    {                                                                                                           \
        FIELD("--numerics", FIELD_CHOICE, offsetof(Settings, inference.numerics)),                              \
            .choices = numerics_names, .metavar = "NAME", .help = "the arithmetic"                              \
    }

#define MEMORY_OPTIONS(Settings)                                                                              \
    {FIELD("--memory-budget", FIELD_SIZE, offsetof(Settings, inference.memory_budget)), .metavar = "SIZE",    \
     .help = "the most that a rank may use, such as 600MiB; a container's other weights are read as needed"}, \
        {FIELD("--events", FIELD_STRING, offsetof(Settings, inference.events)), .metavar = "FILE",            \
         .help = "append the plan, the phases, the reads and the peak memory, as JSON Lines"},                \
        {FIELD("--dry-run", FIELD_BOOLEAN, offsetof(Settings, inference.dry_run)),                            \
         .help = "print the layout and the plan for memory, and read no weights"},                            \
        {FIELD("--hardware", FIELD_STRING, offsetof(Settings, inference.hardware)), .metavar = "PROFILE",     \
         .help = "with --dry-run: plan for cpu, a100, h100, h200 or a profile's file"},                       \
    {                                                                                                         \
        FIELD("--ranks", FIELD_INTEGER, offsetof(Settings, inference.ranks)),                                 \
            .min = 1, .max = 1e6, .metavar = "N",                                                             \
            .help = "with --dry-run: plan for this many ranks (default with --hardware: the fewest that fit)" \
    }

typedef struct {
    const Session *session;
    const char *name; /* what messages call the model */
    ModelSource source;
    Model model;
    ModelAssets assets;
    ImageChat image_chat; /* of a model that reads images and text, where a tokenizer was needed */
    Placement placement;
    Scorer scorer;
    InferenceSettings settings;
    EventLog *event_log;  /* or NULL */
    int64_t host_reserve; /* the caller's to set: what it will take from the host once the model is loaded */
    int64_t spare_memory; /* what the plan leaves of a budget besides */
} Inference;

/* Collective. It reads no weights but for a lock, so that the caller can refuse its own input first. */
MUST_CHECK bool inference_open(const Session *session, const InferenceSettings *settings, bool needs_tokenizer,
                               Inference *inference, Error *error);

/* The layout of so many ranks. Those that the tensor and pipeline axes leave over form copies of the model. */
MUST_CHECK bool inference_choose_mesh(const Inference *inference, int ranks, MeshShape *shape, Error *error);

/* The part of the model that falls to one rank of such a layout. */
Placement inference_placement(const Inference *inference, Numerics numerics, Mesh mesh);

/* Collective. In a dry run it prints the plan instead, and the caller has nothing more to do. */
MUST_CHECK bool inference_load(Inference *inference, DecoderPlan plan, Error *error);

/* The same for an engine in place of the decoder. */
MUST_CHECK bool inference_start_engine(Inference *inference, EngineConfig limits, Engine **engine, Error *error);

/* Refuses more tokens than a model with learned positions has positions for. */
MUST_CHECK bool inference_check_length(const Inference *inference, const char *what, int64_t length, Error *error);

/* The longest sequences that MINX has trained a model on from its seed; 0 for any other model. */
int64_t inference_trained_length(const Inference *inference);
