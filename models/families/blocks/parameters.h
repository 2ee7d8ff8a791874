/* Adds the parameters of common layers to a model's newest unit, under PyTorch's names. */
#pragma once

#include "models/nn/ops.h"

/* Each part of `weight` is named by its module, to which this appends ".weight", and for the bias ".bias". */
Linear linear_add(Model *model, ParameterSpec weight, bool has_bias);

/* These add "MODULE.weight", which starts as ones, and LayerNorm also "MODULE.bias". */
Norm rms_norm_add(Model *model, const char *module, int64_t width, double eps);
Norm layer_norm_add(Model *model, const char *module, int64_t width, double eps);

/* An embedding or an LM head, [rows, columns], partitioned over the vocabulary. `name` is its whole name. */
Parameter vocab_table_add(Model *model, const char *name, int64_t rows, int64_t columns, double init_std);
