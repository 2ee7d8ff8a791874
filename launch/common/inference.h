/* What the programs that run a model without training it do alike: open it, place it on the ranks, and load it. */
#pragma once

#include "data/image_chat.h"
#include "launch/common/locked.h"
#include "models/inference/decoder.h"
#include "models/inference/engine.h"
#include "models/weights/companions.h"

typedef struct {
    const char *model, *locked;
    int64_t tensor, pipeline;
    NumericsChoice numerics;
    bool fills_pipeline; /* unless its size is given, it takes the ranks that the tensor axis leaves over */
} InferenceSettings;

/* The rows of an option table, for settings with a member `inference`. */
#define MODEL_ARGUMENT(Settings)                                                                        \
    {                                                                                                   \
        "MODEL", FIELD_TEXT, offsetof(Settings, inference.model),                                       \
            .required = true,                                                                           \
            .help = "a Hugging Face folder or hub name, a checkpoint, or a run's folder for its newest" \
    }
#define LAYOUT_OPTIONS(Settings)                                                           \
    {"--tensor",                                                                           \
     FIELD_AUTO,                                                                           \
     offsetof(Settings, inference.tensor),                                                 \
     .least = 1,                                                                           \
     .most = 1e6,                                                                          \
     .placeholder = "N",                                                                   \
     .help = "ranks that share each layer (default: as many as the model allows)"},        \
        {"--pipeline",                                                                     \
         FIELD_AUTO,                                                                       \
         offsetof(Settings, inference.pipeline),                                           \
         .least = 1,                                                                       \
         .most = 1e6,                                                                      \
         .placeholder = "N",                                                               \
         .help = "stages that the layers are split into (default 1; a server: all left)"}, \
        LOCKED_OPTION(Settings, inference.locked),                                         \
    {                                                                                      \
        "--numerics", FIELD_CHOICE, offsetof(Settings, inference.numerics),                \
            .choices = numerics_names, .placeholder = "NAME", .help = "the arithmetic"     \
    }

typedef struct {
    const Session *session;
    const char *name; /* what messages call the model */
    ModelSource source;
    Model model;
    Companions companions;
    ImageChat image_chat; /* of a model that reads images and text, where a tokenizer was needed */
    Placement place;
    Decoder decoder;
} Inference;

/* Collective. It reads no weights but for a lock, so that the caller can refuse its own input first. */
MUST_CHECK bool inference_open(const Session *session, const InferenceSettings *settings, bool needs_tokenizer,
                               Inference *inference, Error *error);

/* Collective. */
MUST_CHECK bool inference_load(Inference *inference, DecoderPlan plan, Error *error);

/* The same for an engine in place of the decoder. */
MUST_CHECK bool inference_start_engine(Inference *inference, EngineLimits limits, Engine **engine, Error *error);

/* Refuses more tokens than a model with learned positions has positions for. */
MUST_CHECK bool inference_check_length(const Inference *inference, const char *what, int64_t length, Error *error);

/* The longest sequences that MINX has trained a model on from its seed; 0 for any other model. */
int64_t inference_trained_length(const Inference *inference);
