/* ViT's encoder, for a family that builds on it. Its tensors are named "vision.". */
#pragma once

#include "models/families/vit_config.h"

/* The units from the patches to the end of the first `layers`. */
void vit_add_encoder(Model *model, const VitConfig *config, int layers);

/* The later layers and the last norm, which nothing computes with. They join the newest unit as frozen parameters, so
 * that they reach an export as they came. */
void vit_keep_rest(Model *model, const VitConfig *config, int layers);
