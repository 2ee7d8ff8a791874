/* The linear layers of a MoE's experts. Their weights are stacked in one parameter, and the rows of their input are
 * sorted by expert, so that one grouped matmul serves them all. */
#pragma once

#include "models/nn/pass.h"

/* Which routed rows belong to which of this rank's experts. */
typedef struct {
    ExpertGroups groups;    /* on the device */
    const Range *host_rows; /* [local expert]: the same on the host, once grouped_linear_prefetch has needed it */
    /* Only the device knows how many rows are in use, so a plan assumes that tokens spread evenly over the experts. */
    double expected_rows;
} RoutedRows;

/* If a stack is streamed, starts to read the experts that have rows. The host must learn which those are, so this waits
 * for the device. Call it for each stack before grouped_linear_forward, and in the same order. */
void grouped_linear_prefetch(Pool *pool, Pass *pass, RoutedRows *rows, Parameter stack);

/* y = x W^T, where each row takes its own expert's W. */
void grouped_linear_forward(Pass *pass, const RoutedRows *rows, Tensor y, Tensor x, Parameter stack);

/* d_x = d_y W. */
void grouped_linear_input_gradient(Pass *pass, const RoutedRows *rows, Tensor d_x, Tensor d_y, Parameter stack);

/* out += x M, or x M^T, with each row's own expert's M, which is one of LoRA's matrices. */
void grouped_linear_accumulate(Pass *pass, const RoutedRows *rows, Tensor out, Tensor x, Parameter stack,
                               bool transposed);

/* Accumulates each expert's d_y^T x, unless the stack is frozen. */
void grouped_linear_weight_gradient(Pass *pass, const RoutedRows *rows, Tensor d_y, Tensor x, Parameter stack);

/* A trace charges a kernel for the whole of a tensor of routed rows. This refunds the rows that will stay unused. */
void routed_rows_discount_unused(Pass *pass, const RoutedRows *rows, Tensor tensor);
