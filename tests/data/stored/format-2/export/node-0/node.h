/* Node 0 of an aggsim export, with the label 0. Generated: do not edit.
 * The export's format is 2.
 *
 * The caller owns the radio and the timers. For each inference, or tick:
 *
 *     aggsim_begin(reading);
 *     do {
 *         send all that aggsim_outgoing gives, now and after each aggsim_receive
 *         pass what comes to aggsim_receive, until aggsim_ready() or this step's deadline
 *     } while (aggsim_advance());
 *     use aggsim_output()
 *
 * No function may interrupt another. docs/motes.md in aggsim has the rest. */
#ifndef AGGSIM_NODE_H
#define AGGSIM_NODE_H

#include <stddef.h>
#include <stdint.h>

#define AGGSIM_NUMBER 0
/* The floats of a reading. */
#define AGGSIM_FEATURES 1
/* The floats of an output. */
#define AGGSIM_OUTPUTS 1
/* Numbers that stood for a missing reading in training. Fill such gaps before aggsim_begin. */
#define AGGSIM_MISSING_COUNT 0
#define AGGSIM_MISSING_VALUES {0}

/* The nodes that it hears or that hear it, by their numbers; and which of them hear it. */
#define AGGSIM_NEIGHBORS 2
#define AGGSIM_NEIGHBOR_NUMBERS {1, 3}
#define AGGSIM_NEIGHBOR_LISTENS {1, 1}

/* The room that aggsim_outgoing needs. No payload that it takes is longer. */
#define AGGSIM_PAYLOAD_BYTES 20
/* The rounds, and then a step for each attempt at each hop of the readout. */
#define AGGSIM_ROUNDS 2
#define AGGSIM_STEPS 2
/* When each step ends at the latest, in microseconds from the start of its inference. */
#define AGGSIM_DEADLINES_US {50000, 100000}
/* From the start of one inference to that of the next; and whether they are ticks of a stream. */
#define AGGSIM_PERIOD_US 1000000ull
#define AGGSIM_IS_STREAM 1
/* The simulated node put off the sends of each round by a random time up to this. */
#define AGGSIM_SPREAD_US 0ull

#ifdef __cplusplus
extern "C" {
#endif

/* Forget everything, as after a boot. Call it first. The next inference is number 0. */
void aggsim_reset(void);

/* Give the next inference this number, as when a node joins a stream that is under way. */
void aggsim_seek(uint32_t inference);

/* Begin the next inference with AGGSIM_FEATURES finite floats. */
void aggsim_begin(const float *reading);

/* Write the next payload to send, and return its length, or 0 if there is none for now. `to`
 * becomes a neighbor's number, or -1 for all that listen. */
size_t aggsim_outgoing(uint8_t *buffer, int32_t *to);

/* Take any bytes from the node with this number. What is malformed, repeated or untimely is
 * dropped. A message of a later round of this inference is kept for that round. */
void aggsim_receive(int32_t from, const uint8_t *payload, size_t length);

/* Whether this step has nothing left to wait for, so that it may end before its deadline. */
int aggsim_ready(void);

/* End the step, and compute. Returns 0 once the inference is over. Under "sync", a node that has
 * had to go without a message stalls: it sends nothing more in this inference, and has no output. */
int aggsim_advance(void);

/* The AGGSIM_OUTPUTS floats of the inference that is over; NULL if this node has none. */
const float *aggsim_output(void);

#ifdef __cplusplus
}
#endif

#endif
