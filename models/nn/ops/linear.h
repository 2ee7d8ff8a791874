/* The matmuls of a linear layer, for ops that contain one. This is the only code that multiplies by a dense weight, so
 * it alone deals with tiles, int8 scales and tensor parallelism. */
#pragma once

#include "models/nn/ops.h"

/* The shape of Pass.row_scales, which holds the scales of any one int8 matrix on this rank, and a panel more. */
Tensor linear_row_scales_shape(const Placement *placement);

/* y = x W^T + b. It gathers no rows, and all-reduces a row-parallel layer's result. */
void linear_forward(Pass *pass, Tensor y, Tensor x, Linear linear);

/* y = x W^T. For a row-parallel layer this is a partial sum, which the caller must reduce. */
void linear_partial_sums(Pass *pass, Tensor y, Tensor x, Linear linear);

/* y = x W^T for one expert of a stack that is read in tiles. */
void linear_forward_expert(Pass *pass, Tensor y, Tensor x, Parameter stack, int64_t local_expert);

/* d_x = d_y W. For a column-parallel layer this is a partial sum, which the caller must reduce. */
void linear_input_gradient(Pass *pass, Tensor d_x, Tensor d_y, Parameter weight);

/* Accumulate d_y^T x, and the sum of d_y's rows. They do nothing for a frozen parameter. */
void linear_weight_gradient(Pass *pass, Tensor d_y, Tensor x, Parameter weight);
void linear_bias_gradient(Pass *pass, Tensor d_y, Parameter bias);
