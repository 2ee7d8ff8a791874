#include "models/nn/tape.h"

static int tape_node_add(Pass *pass)
{
    if (!pass->tape)
        return 0;
    ASSERT(pass->tape->node_count + 1 < MAX_TAPE_NODES);
    return ++pass->tape->node_count;
}

Tensor tape_adopt(Pass *pass, Tensor output)
{
    output.node = tape_node_add(pass);
    return output;
}

Tensor tape_output(Pass *pass, Tensor like, int64_t columns)
{
    return tape_adopt(pass, pass_alloc(pass, like, columns));
}

void tape_record(Pass *pass, TapeEntry record)
{
    if (!pass->tape)
        return;
    ASSERT(pass->tape->entry_count < MAX_TAPE_ENTRIES);
    pass->tape->entries[pass->tape->entry_count++] = record;
}

Tensor tape_gradient(const Pass *pass, Tensor tensor)
{
    return pass->gradients[tensor.node];
}

void tape_replace(Pass *pass, Tensor tensor, Tensor gradient)
{
    if (tensor.node)
        pass->gradients[tensor.node] = gradient;
}

void tape_accumulate(Pass *pass, Tensor tensor, Tensor contribution)
{
    Tensor prior = tape_gradient(pass, tensor);
    Tensor sum = contribution;
    if (prior.data) {
        sum = pass_alloc(pass, tensor, tensor.columns);
        kernel_add(pass->backend, &(AddArgs){sum, prior, contribution});
    }
    tape_replace(pass, tensor, sum);
}

HiddenStates unit_forward(Pass *pass, int unit, HiddenStates in)
{
    Tape *tape = pass->tape;
    if (tape)
        tape->entry_count = tape->node_count = 0;
    for (int i = 0; i < in.count; i++)
        in.tensors[i].node = model_needs_input_gradient(pass->placement->model, unit) ? tape_node_add(pass) : 0;
    pass->unit = unit;
    pass->rng_draws = 0;
    const Unit *definition = &pass->placement->model->units[unit];
    HiddenStates out = definition->forward(pass, definition->self, in);
    if (tape) {
        tape->in = in;
        tape->out = out;
    }
    return out;
}

HiddenStates unit_backward(Pass *pass, int unit, const HiddenStates *d_out)
{
    const Tape *tape = pass->tape;
    Tensor gradients[MAX_TAPE_NODES] = {0};
    pass->gradients = gradients;
    pass->unit = unit;
    for (int i = 0; i < tape->out.count; i++)
        tape_accumulate(pass, tape->out.tensors[i], d_out->tensors[i]);

    for (int i = tape->entry_count - 1; i >= 0; i--) {
        const TapeEntry *record = &tape->entries[i];
        if (!record->out[0].data || tape_gradient(pass, record->out[0]).data ||
            tape_gradient(pass, record->out[1]).data)
            record->backward(pass, record);
    }

    HiddenStates d_in = {.count = model_needs_input_gradient(pass->placement->model, unit) ? tape->in.count : 0};
    for (int i = 0; i < d_in.count; i++) {
        Tensor input = tape->in.tensors[i];
        d_in.tensors[i] = tape_gradient(pass, input);
        if (!d_in.tensors[i].data) {
            d_in.tensors[i] = pass_alloc(pass, input, input.columns);
            kernel_clear(pass->backend, &(ClearArgs){d_in.tensors[i]});
        }
    }
    pass->gradients = NULL;
    return d_in;
}
