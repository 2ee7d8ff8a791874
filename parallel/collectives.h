/* Send, receive, all-reduce, all-gather and reduce-scatter along one axis of the mesh. Each goes through NCCL if the
 * axis has a communicator, and is otherwise built from MPI messages. All tensors are contiguous.
 *
 * A function that takes an exchange only adds to it. The caller starts the exchange, and can compute meanwhile. */
#pragma once

#include "parallel/mesh.h"

/* `index` is the peer's index on the axis. */
void axis_send(Exchange *exchange, Axis axis, int index, Tensor tensor);
void axis_receive(Exchange *exchange, Axis axis, int index, Tensor tensor);

/* Adds an all-gather that fills the other ranks' shards of `unsharded`. NCCL fills this rank's shard too. */
void axis_all_gather(Exchange *exchange, Axis axis, Tensor unsharded, Tensor shard);

/* Adds a reduce-scatter of `unsharded`. Through MPI the other ranks' contributions to this rank's shard arrive one
 * after another in `receive_buffer`, which is returned for the caller to add up. NCCL leaves the sum in this rank's
 * shard of `unsharded`, and the returned tensor has no rows. */
Tensor axis_reduce_scatter(Exchange *exchange, Axis axis, Tensor unsharded, Tensor receive_buffer);

/* Adds NCCL's own all-reduce, which sums floats in an order of its choice. The axis must have a communicator. */
void axis_nccl_all_reduce(Exchange *exchange, Axis axis, Tensor values, Reduction reduction);

/* These sum a few `values` in place, over one axis or over all ranks. The order depends on the layout, so exact
 * numerics pass only integers. `receive_buffer` has the shape of `values`. */
void axis_all_reduce(const Mesh *mesh, Backend *backend, Axis axis, Tensor values, Tensor receive_buffer);
void mesh_all_reduce(const Mesh *mesh, Backend *backend, Tensor values, Tensor receive_buffer);
