/* The config of ViT and of CLIP's vision tower, as transformers reads them. */
#pragma once

#include "models/families/blocks/config.h"

enum { VIT = 1, CLIP = 2 };

/* A manifest lists each of them four times, within a document's limit. */
enum { MAX_LABELS = 40000 };

typedef struct {
    int variant;
    int64_t hidden, intermediate, layers, channels, label_count;
    AttentionConfig heads;
    double dropout, norm_epsilon, deviation;
    bool qkv_bias;
    int activation, problem;
    Vision vision; /* with the default processor, and as yet no rows to splice */
    const Node *image_size, *patch_size, *labels, *unused;
} VitConfig;

/* Also records it in the model. */
MUST_CHECK bool vit_config_read(Model *model, const Node *node, int variant, VitConfig *config, Error *error);

/* A new object for a config's `id2label`. */
json_t *labels_write(StringList labels);
