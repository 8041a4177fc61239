/* Runs the node on its test vectors, in which messages are lost, and compares what it sends and
 * puts out with the simulator's. Its exit status is 0 if all agrees. Leave it out of a firmware. */
#include <stdio.h>

#include "node.h"
#include "runtime.h"

typedef struct {
    int32_t neighbor;
    const uint8_t *payload;
    uint32_t length;
    /* For one that is sent: where its coded values begin, how many there are, and their grid. */
    uint32_t start, count;
    Grid grid;
} Message;

typedef struct {
    const float *reading;
    /* NULL if the node has none. */
    const float *output;
    /* Those that it receives come first, and then those that it sends. */
    const Message *messages;
    uint32_t received, sent;
} Vector;

#include "vectors.h"
#include "wire.h"

/* As a share of the largest value beside it, or of 1 if that is less. */
#define TOLERANCE 2e-5f

static float size_of(float x)
{
    return x < 0 ? -x : x;
}

/* A sum that rounds the other way can move a value by one step of its codec. */
static int says_the_same(const Message *expected, const uint8_t *payload, size_t length)
{
    const uint8_t *theirs = expected->payload + expected->start, *ours = payload + expected->start;
    size_t end = expected->start + coded_bytes(expected->count), byte;
    float largest = 1, step = IS_QUANTIZED ? expected->grid.step : 0;
    uint32_t n;
    if (length != expected->length)
        return 0;
    for (byte = 0; byte < length; byte++)
        if ((byte < expected->start || byte >= end) && payload[byte] != expected->payload[byte])
            return 0;
    for (n = 0; n < expected->count; n++)
        if (size_of(decode(theirs, n, &expected->grid).value) > largest)
            largest = size_of(decode(theirs, n, &expected->grid).value);
    for (n = 0; n < expected->count; n++) {
        float value = decode(theirs, n, &expected->grid).value;
        if (CODEC_BITS == 16 && !IS_QUANTIZED)
            step = size_of(value) / 1024;
        if (!(size_of(decode(ours, n, &expected->grid).value - value) <= step + TOLERANCE * largest))
            return 0;
    }
    return 1;
}

/* Returns how many payloads were wrong or missing. */
static int exchange(const Vector *vector)
{
    static uint8_t payload[AGGSIM_PAYLOAD_BYTES], was_sent[MOST_SENT + 1];
    const Message *sent = vector->messages + vector->received;
    int faults = 0;
    uint32_t n;
    memset(was_sent, 0, sizeof was_sent);
    do {
        size_t length;
        int32_t to;
        /* All in every step, so that each comes early, again, and late. */
        for (n = 0; n < vector->received; n++) {
            const Message *message = vector->messages + n;
            aggsim_receive(message->neighbor, message->payload, message->length);
        }
        while ((length = aggsim_outgoing(payload, &to)) > 0) {
            int is_known = (payload[1] & 0xe0) == STRING && payload[2] == '!'; /* acknowledges */
            for (n = 0; n < vector->sent; n++)
                if ((to < 0 || to == sent[n].neighbor) && says_the_same(sent + n, payload, length))
                    is_known = was_sent[n] = 1;
            faults += !is_known;
        }
    } while (aggsim_advance());
    for (n = 0; n < vector->sent; n++)
        faults += !was_sent[n];
    return faults;
}

/* The output's error, as TOLERANCE measures it. */
static float error_of(const float *output, const float *expected)
{
    float largest = 1, error = 0;
    int n;
    if (!output || !expected)
        return (float)(output != expected);
    for (n = 0; n < AGGSIM_OUTPUTS; n++) {
        if (output[n] != output[n])
            return 1;
        largest = size_of(expected[n]) > largest ? size_of(expected[n]) : largest;
        error = size_of(output[n] - expected[n]) > error ? size_of(output[n] - expected[n]) : error;
    }
    return error / largest;
}

int main(void)
{
    const size_t count = sizeof vectors / sizeof *vectors;
    float worst = 0;
    int faults = 0;
    size_t n;
    aggsim_reset();
    for (n = 0; n < count; n++) {
        float error;
        aggsim_begin(vectors[n].reading);
        faults += exchange(vectors + n);
        error = error_of(aggsim_output(), vectors[n].output);
        worst = error > worst ? error : worst;
    }
    printf("%s: %d inferences, %d wrong payloads, outputs within %.1e\n",
           faults || worst > TOLERANCE ? "FAILED" : "passed", (int)count, faults, (double)worst);
    return faults || worst > TOLERANCE;
}
