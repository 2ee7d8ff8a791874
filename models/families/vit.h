/* CLIP's vision tower, for a family that builds on it. Its tensors' names start with "vision.". */
#pragma once

#include "models/families/configs/vit_config.h"

/* Adds the units from the patches to the end of the first `used_layers`. */
void clip_add_encoder(Model *model, const VitConfig *config, int used_layers);

/* Adds the later layers and the last norm, which nothing computes with. They join the newest unit as frozen parameters,
 * so that an export has them as they came. */
void clip_add_unused(Model *model, const VitConfig *config, int used_layers);
