#include "models/nn/tape.h"

#include <string.h>

static int tape_add_node(Pass *pass)
{
    if (!pass->tape)
        return 0;
    ASSERT(pass->tape->node_count + 1 < MAX_TAPE_NODES);
    return ++pass->tape->node_count;
}

Tensor tape_adopt(Pass *pass, Tensor output)
{
    output.node = tape_add_node(pass);
    return output;
}

Tensor tape_output(Pass *pass, Tensor like, int64_t columns)
{
    return tape_adopt(pass, pass_alloc(pass, like, columns));
}

void tape_record(Pass *pass, BackwardFunction *backward, const void *saved, size_t saved_bytes, const Tensor *outputs)
{
    Tape *tape = pass->tape;
    if (!tape)
        return;
    size_t offset = (size_t)round_up((int64_t)tape->saved_bytes, _Alignof(max_align_t));
    ASSERT(tape->entry_count < MAX_TAPE_ENTRIES && offset + saved_bytes <= TAPE_SAVED_BYTES);
    memcpy(tape->saved + offset, saved, saved_bytes);
    tape->saved_bytes = offset + saved_bytes;

    TapeEntry *entry = &tape->entries[tape->entry_count++];
    *entry = (TapeEntry){.backward = backward, .saved_offset = offset};
    for (int i = 0; i < MAX_OP_OUTPUTS; i++)
        entry->output_nodes[i] = outputs[i].node;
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
        kernel_add(pass->backend, &(AddArgs){.out = sum, .a = prior, .b = contribution});
    }
    tape_replace(pass, tensor, sum);
}

HiddenStates unit_forward(Pass *pass, int unit, HiddenStates in)
{
    const Model *model = pass->placement->model;
    const Unit *definition = &model->units[unit];
    Tape *tape = pass->tape;
    if (tape) {
        tape->entry_count = 0;
        tape->node_count = 0;
        tape->saved_bytes = 0;
    }
    for (int i = 0; i < in.count; i++)
        in.tensors[i].node = model_needs_input_gradient(model, unit) ? tape_add_node(pass) : 0;
    pass->unit = unit;
    pass->rng_draws = 0;

    HiddenStates out = definition->forward(pass, definition->self, in);
    if (definition->is_layer)
        pass_call_hook(pass, (HookCall){.point = HOOK_LAYER_OUTPUT, .values = out.tensors[0]});
    if (tape) {
        tape->in = in;
        tape->out = out;
    }
    return out;
}

static bool entry_needs_backward(const Pass *pass, const TapeEntry *entry)
{
    bool is_loss = entry->output_nodes[0] == 0;
    for (int i = 0; i < MAX_OP_OUTPUTS; i++)
        if (pass->gradients[entry->output_nodes[i]].data)
            return true;
    return is_loss;
}

/* An input that no op has read gets zeros, since the stage before waits for a gradient for each. */
static Tensor input_gradient(Pass *pass, Tensor input)
{
    Tensor gradient = tape_gradient(pass, input);
    if (!gradient.data) {
        gradient = pass_alloc(pass, input, input.columns);
        kernel_clear(pass->backend, &(ClearArgs){gradient});
    }
    return gradient;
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
        const TapeEntry *entry = &tape->entries[i];
        if (entry_needs_backward(pass, entry))
            entry->backward(pass, tape->saved + entry->saved_offset);
    }

    HiddenStates d_in = {.count = model_needs_input_gradient(pass->placement->model, unit) ? tape->in.count : 0};
    for (int i = 0; i < d_in.count; i++)
        d_in.tensors[i] = input_gradient(pass, tape->in.tensors[i]);
    pass->gradients = NULL;
    return d_in;
}
