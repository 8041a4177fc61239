/* The records of a node's schedule, and what the runtime and the model know of each other. */
#ifndef AGGSIM_RUNTIME_H
#define AGGSIM_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

/* Declared here, so that no C library's headers are needed. */
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);

/* All of a node's floats. A `Place` is an index into it, or NOWHERE. */
extern float aggsim_memory[];
typedef int32_t Place;
#define NOWHERE (-1)

/* The model, in model.c. It sets what it remembers to what it begins with. */
void aggsim_forget(void);
/* And it runs its part before round `part`. After those come the parts before and after the
 * readout. */
void aggsim_compute(uint32_t part);

enum { FILL_ZERO, FILL_RENORMALIZE, FILL_OWN, FILL_HOLD };

/* A quantizer's levels: the distance between two, and the one that stands for zero. */
typedef struct {
    float step;
    int32_t zero;
} Grid;

typedef struct {
    uint32_t width;
    /* What the node sends. */
    Place value;
    /* What it hears: a row for each link if it `keeps_rows`, or else their weighted sum. */
    Place inbox;
    int keeps_rows;
    /* Where the model finds, by link, whether a row is present, and after those the weights. */
    Place marks;
    /* Under `hold`: the rows that stand in for missing ones, unless its own are still there. */
    Place held;
    /* Where those that it tells end in `told`. */
    uint32_t told_end;
    Grid grid;
} Round;

/* A message of the readout, with the rows of some places. Its tag is "@" and its origin. */
typedef struct {
    uint32_t origin, first, count;
} Parcel;

typedef struct {
    uint32_t width;
    /* The node's own row, if it has one, and its place among the rows. */
    Place own;
    uint32_t own_place;
    /* A row for each place, or one for their sum if it `adds`; and by place, 1 if it has come. */
    Place rows, have;
    int32_t next_hop;
    int is_merged, adds, is_acknowledged;
    uint32_t attempts;
    /* The step in which a merged parcel leaves, whatever it lacks. */
    uint32_t last_call;
    Grid grid;
} Readout;

#endif
