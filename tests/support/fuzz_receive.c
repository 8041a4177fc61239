/* A libFuzzer target for one exported node: any bytes, from any sender, between any other calls.
 *
 *     clang -fsanitize=fuzzer,address,undefined -I NODE fuzz_receive.c NODE/runtime.c NODE/model.c
 *
 * An input is a row of [action, length, bytes]. `python tests/support/c_fuzzing.py 600` runs it. */
#include <stdlib.h>
#include <string.h>

#include "node.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const int32_t numbers[] = AGGSIM_NEIGHBOR_NUMBERS;
    static const float reading[AGGSIM_FEATURES] = {1};
    /* On the heap and of the exact size, so that a byte too many is seen. */
    uint8_t *buffer = malloc(AGGSIM_PAYLOAD_BYTES);
    int32_t to;
    aggsim_reset();
    aggsim_begin(reading);
    while (size >= 2) {
        size_t action = data[0], length = data[1] < size - 2 ? data[1] : size - 2;
        uint8_t *payload = malloc(length);
        memcpy(payload, data + 2, length);
        data += 2 + length;
        size -= 2 + length;
        if (action < AGGSIM_NEIGHBORS)
            aggsim_receive(numbers[action], payload, length);
        else if (action < 200)
            aggsim_receive((int32_t)action - 100, payload, length);
        else if (action < 240)
            aggsim_advance();
        else if (action < 250)
            aggsim_begin(reading);
        else
            aggsim_seek(UINT32_MAX >> length % 32);
        free(payload);
        while (aggsim_outgoing(buffer, &to))
            aggsim_ready();
        aggsim_output();
    }
    free(buffer);
    return 0;
}

#ifdef REPLAY
/* Without libFuzzer, it takes inputs from standard input, each after its length in two bytes. */
#include <stdio.h>

int main(void)
{
    static uint8_t data[1 << 16];
    uint8_t length[2];
    while (fread(length, 1, 2, stdin) == 2)
        LLVMFuzzerTestOneInput(data, fread(data, 1, (size_t)length[0] << 8 | length[1], stdin));
    return 0;
}
#endif
