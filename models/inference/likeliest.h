/* Cuts the tail off a softmax, in time linear in the vocabulary unless most logits are nearly equal. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t count;
    const float *logits;
    float largest;
    double temperature;
    float *weights; /* exp((logit - largest) / temperature), or 0 */
} Softmax;

/* Keeps the likeliest ids, on a tie the lower, until there are `most` or their weights sum to `mass`. It zeroes the
 * other weights. `room` has an element for each id. */
void likeliest_keep(Softmax softmax, int64_t most, double mass, int32_t *room);
