/* Ids fall into narrow bands of logits. Only the band in which the cut lies is put in order, and only as far as the
 * cut. */
#include "models/inference/likeliest.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>

enum { BANDS_PER_NAT = 32, BANDS = 32 * BANDS_PER_NAT };

typedef struct {
    int64_t count;
    double mass;
} Tally;

static bool ranks_before(const float *logits, int32_t a, int32_t b)
{
    return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
}

static void heap_sink(int32_t *heap, int64_t count, int64_t at, const float *logits)
{
    int32_t id = heap[at];
    for (int64_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && ranks_before(logits, heap[child + 1], heap[child]);
        if (!ranks_before(logits, heap[child], id))
            break;
        heap[at] = heap[child];
    }
    heap[at] = id;
}

static void bands_tally(Softmax softmax, int32_t *bands, Tally tallies[BANDS])
{
    float scale = (float)fmin(BANDS_PER_NAT / softmax.temperature, FLT_MAX);
    for (int64_t id = 0; id < softmax.count; id++) {
        float depth = (softmax.largest - softmax.logits[id]) * scale;
        bands[id] = (int32_t)(depth < BANDS - 1 ? depth : BANDS - 1);
    }
    for (int64_t id = 0; id < softmax.count; id++) {
        tallies[bands[id]].count++;
        tallies[bands[id]].mass += softmax.weights[id];
    }
}

/* Zeroes the weights beyond this band, overwrites `bands` with a heap of the ids in it, and gives their number. */
static int64_t band_open(Softmax softmax, int32_t *bands, int band)
{
    for (int64_t id = 0; id < softmax.count; id++)
        softmax.weights[id] *= (float)(bands[id] <= band);
    int64_t count = 0;
    for (int32_t id = 0; id < softmax.count; id++)
        if (bands[id] == band && softmax.weights[id] > 0.0f)
            bands[count++] = id;
    for (int64_t at = count / 2 - 1; at >= 0; at--)
        heap_sink(bands, count, at, softmax.logits);
    return count;
}

void likeliest_keep(Softmax softmax, int64_t most, double mass, int32_t *room)
{
    Tally tallies[BANDS] = {0};
    bands_tally(softmax, room, tallies);
    Tally kept = {0};
    int band = 0;
    for (; band < BANDS - 1 && kept.count + tallies[band].count < most && kept.mass + tallies[band].mass < mass; band++)
        kept = (Tally){kept.count + tallies[band].count, kept.mass + tallies[band].mass};

    int64_t left = band_open(softmax, room, band);
    while (left && kept.count < most && kept.mass < mass) {
        kept = (Tally){kept.count + 1, kept.mass + softmax.weights[room[0]]};
        room[0] = room[--left];
        heap_sink(room, left, 0, softmax.logits);
    }
    for (int64_t at = 0; at < left; at++)
        softmax.weights[room[at]] = 0.0f;
}
