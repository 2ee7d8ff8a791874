/* The configs of ViT and of CLIP's vision tower, as transformers reads them. */
#pragma once

#include "models/families/configs/config.h"

/* A checkpoint's manifest lists each label four times, and must stay within the limit on a document's nodes. */
enum { MAX_LABELS = 40000 };

typedef struct {
    int64_t hidden_size, intermediate_size, layer_count;
    AttentionConfig attention;
    double dropout, norm_eps, init_std;
    bool qkv_bias;
    int activation; /* among activation_names */
    Vision vision;  /* with the default image processor; the family sets the rows that are spliced */

    /* These keys are only checked, or go into `vision`. */
    const Node *image_size, *patch_size, *id2label, *unused;
    int64_t channels, label_count;
    int problem_type;
} VitConfig;

/* Both also record the config in the model. */
MUST_CHECK bool vit_config_read(Model *model, const Node *node, VitConfig *config, Error *error);
MUST_CHECK bool clip_config_read(Model *model, const Node *node, VitConfig *config, Error *error);

/* Returns a new JSON object for a config's `id2label`. */
json_t *labels_write(StringList labels);
