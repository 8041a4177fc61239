/* A node's rounds and readout. It is the same for every node and model.
 *
 * schedule.h says what this node sends and hears, and model.c computes between the rounds. The two
 * meet in aggsim_memory. Every round and parcel has an inbox of its own there, so that a message
 * can come early. There is no heap and no I/O, and no byte from the radio is trusted. */
#include "node.h"
#include "runtime.h"

#include "schedule.h"
#include "wire.h"

/* C has no empty arrays. */
#define ROOM(count) ((count) ? (count) : 1)
/* A step that is never reached. */
#define NEVER UINT32_MAX

/* Variables, as compilers warn of comparing an index with a constant 0. */
static const uint32_t round_count = AGGSIM_ROUNDS, step_count = AGGSIM_STEPS, link_count = LINKS;
static const uint32_t in_count = PARCELS_IN, out_count = PARCELS_OUT;

float aggsim_memory[MEMORY_FLOATS];

static struct {
    /* The number of the next inference, and whether there has been one since the reset. */
    uint32_t next;
    uint32_t has_begun;
} life;

/* All that is cleared as an inference begins. */
static struct {
    uint32_t inference, step, next_told, has_stalled;
    /* By parcel that comes in: one more than the link on which its acknowledgment is due. */
    uint32_t owed[ROOM(PARCELS_IN)];
    /* By parcel that goes out: how often it has, and the first step in which it may again. */
    uint32_t sends[ROOM(PARCELS_OUT)], due[ROOM(PARCELS_OUT)];
    /* By round and link, and by parcel: whether it has come. A pruned message counts as a zero. */
    uint8_t came[ROOM(AGGSIM_ROUNDS * LINKS)], has_parcel[ROOM(PARCELS_IN)];
} now;

static float *at(Place place)
{
    return aggsim_memory + place;
}

/* If the payload at `*rest` goes on with what was written from `head` to `end`, skip that. */
static int skip(const uint8_t **rest, const uint8_t *last, const uint8_t *head, const uint8_t *end)
{
    const uint8_t *next = *rest;
    if (last - next < end - head)
        return 0;
    while (head < end)
        if (*head++ != *next++)
            return 0;
    *rest = next;
    return 1;
}

static void add_decoded(float *to, float weight, const uint8_t *data, uint32_t first,
                        uint32_t count, const Grid *grid)
{
    const float *end = to + count;
    while (to < end)
        *to++ += weight * decode(data, first++, grid).value;
}

/* Rounds. */

static uint8_t *put_round_tag(uint8_t *to, uint32_t round)
{
    *to++ = ARRAY | 2;
    return put_integer(to, (AGGSIM_IS_STREAM ? (uint64_t)now.inference * round_count : 0) + round);
}

static size_t send_round(uint8_t *buffer, int32_t *to)
{
    const Round *round = rounds + now.step;
    uint8_t *data;
    uint32_t n;
    if (now.next_told == round->told_end)
        return 0;
    *to = told[now.next_told++];
    data = put_vector_head(put_round_tag(buffer, now.step), round->width);
    memset(data, 0, coded_bytes(round->width));
    for (n = 0; n < round->width; n++)
        encode(data, n, at(round->value)[n], round->grid);
    return (size_t)(data - buffer) + coded_bytes(round->width);
}

static void receive_round(uint32_t link, const uint8_t *rest, const uint8_t *last)
{
    uint8_t head[HEAD_BYTES];
    uint32_t number = now.step;
    const Round *round;
    while (number < round_count && !skip(&rest, last, head, put_round_tag(head, number)))
        number++;
    if (number >= round_count || now.came[number * link_count + link])
        return;
    round = rounds + number;
    if (!skip(&rest, last, head, put_vector_head(head, round->width)) ||
        (size_t)(last - rest) != coded_bytes(round->width) ||
        !are_finite(rest, round->width, &round->grid))
        return;
    now.came[number * link_count + link] = 1;
    if (round->keeps_rows) {
        float *row = at(round->inbox) + link * round->width;
        memset(row, 0, round->width * sizeof(float)); /* it may hold the last tick's */
        add_decoded(row, 1, rest, 0, round->width, &round->grid);
    } else {
        add_decoded(at(round->inbox), weights[link], rest, 0, round->width, &round->grid);
    }
}

static int has_heard_all(void)
{
    uint32_t link = 0;
    while (link < link_count && now.came[now.step * link_count + link])
        link++;
    return link == link_count;
}

/* The fill rule: what stands in for the messages that have not come. */
static void end_round(void)
{
    const Round *round = rounds + now.step;
    const uint8_t *came = now.came + now.step * link_count;
    const float *value = at(round->value);
    float *inbox = at(round->inbox), received = 0, lost = 0, gain = 1;
    uint32_t link, n, width = round->width, missing = 0;
    for (link = 0; link < link_count; link++) {
        if (came[link])
            received += weights[link];
        else
            lost += weights[link];
        missing += !came[link];
    }
    if (FILL == FILL_RENORMALIZE && missing)
        gain = received ? (received + lost) / received : 0;
    if (!round->keeps_rows) {
        float own = own_weight + (FILL == FILL_OWN ? lost : 0);
        for (n = 0; n < width; n++)
            inbox[n] = gain * inbox[n] + own * value[n];
        return;
    }
    for (link = 0; link < link_count; link++) {
        int is_present = came[link] || FILL == FILL_OWN || FILL == FILL_HOLD;
        if (!came[link] && FILL == FILL_OWN)
            memcpy(inbox + link * width, value, width * sizeof(float));
        if (!came[link] && round->held != NOWHERE)
            memcpy(inbox + link * width, at(round->held) + link * width, width * sizeof(float));
        at(round->marks)[link] = (float)is_present;
        at(round->marks)[link_count + link] = is_present ? gain * weights[link] : 0;
    }
}

/* The readout. A parcel that lacks some of its rows says which it has, by a bit for each. */

static uint8_t *put_parcel_tag(uint8_t *to, const Parcel *parcel, int is_acknowledgment)
{
    uint8_t *text = to + 2, *end = text;
    if (is_acknowledgment)
        *end++ = '!';
    *end++ = '@';
    end = put_decimal(end, parcel->origin);
    if (AGGSIM_IS_STREAM) {
        *end++ = '/';
        end = put_decimal(end, now.inference);
    }
    to[0] = ARRAY | 2;
    to[1] = (uint8_t)(STRING | (end - text));
    if (is_acknowledgment)
        *end++ = NIL;
    return end;
}

static float *row_at(uint32_t place)
{
    return at(readout.rows) + (readout.adds ? 0 : place * readout.width);
}

static uint32_t values_in(uint32_t rows)
{
    return readout.adds ? readout.width : rows * readout.width;
}

static int has_all_parcels(void)
{
    uint32_t n = 0;
    while (n < in_count && now.has_parcel[n])
        n++;
    return n == in_count;
}

static size_t put_parcel(uint8_t *buffer, const Parcel *parcel)
{
    const float *have = at(readout.have) + parcel->first;
    uint8_t *end = put_parcel_tag(buffer, parcel, 0), *data;
    uint32_t rows = 0, written = 0, place, n, mask_bytes = (parcel->count + 7) / 8;
    for (place = 0; place < parcel->count; place++)
        rows += have[place] != 0;
    if (rows < parcel->count)
        *end++ = ARRAY | 2;
    data = put_vector_head(end, values_in(rows));
    memset(data, 0, coded_bytes(values_in(rows)));
    for (place = 0; written < values_in(rows); place++)
        for (n = 0; n < readout.width && (readout.adds || have[place]); n++)
            encode(data, written++, row_at(parcel->first + place)[n], readout.grid);
    end = data + coded_bytes(written);
    if (rows == parcel->count)
        return (size_t)(end - buffer);
    end = put_sized(end, BIN_8, mask_bytes);
    memset(end, 0, mask_bytes);
    for (place = 0; place < parcel->count; place++)
        end[place / 8] |= (uint8_t)(have[place] ? 0x80 >> place % 8 : 0);
    return (size_t)(end - buffer) + mask_bytes;
}

static size_t send_parcel(uint8_t *buffer, int32_t *to)
{
    uint32_t n;
    for (n = 0; n < out_count; n++) {
        int is_last_call = !WAITS_FOR_ALL && now.step >= readout.last_call;
        int is_packed = readout.is_merged ? is_last_call || has_all_parcels()
                                          : at(readout.have)[parcels_out[n].first] != 0;
        if (is_packed && now.due[n] <= now.step) {
            now.due[n] = ++now.sends[n] < readout.attempts ? now.step + 1 : NEVER;
            *to = readout.next_hop;
            return put_parcel(buffer, parcels_out + n);
        }
    }
    return 0;
}

static size_t send_acknowledgment(uint8_t *buffer, int32_t *to)
{
    uint32_t n;
    for (n = 0; n < in_count; n++)
        if (now.owed[n]) {
            *to = senders[now.owed[n] - 1];
            now.owed[n] = 0;
            return (size_t)(put_parcel_tag(buffer, parcels_in + n, 1) - buffer);
        }
    return 0;
}

static int is_marked(const uint8_t *mask, uint32_t place)
{
    return !mask || mask[place / 8] & 0x80 >> place % 8;
}

/* Returns whether the body is well formed. If so, its rows are taken in, unless it is a repeat. */
static int unpack(const Parcel *parcel, const uint8_t *rest, const uint8_t *last, int is_wanted)
{
    uint8_t head[HEAD_BYTES];
    const uint8_t *mask = NULL;
    uint32_t rows = 0, read = 0, place, mask_bytes = (parcel->count + 7) / 8;
    if (readout.is_merged && rest < last && *rest == (ARRAY | 2)) {
        const uint8_t *end = put_sized(head, BIN_8, mask_bytes);
        size_t tail = (size_t)(end - head) + mask_bytes;
        if ((size_t)(last - ++rest) < tail)
            return 0;
        mask = last - tail;
        if (!skip(&mask, last, head, end))
            return 0;
        last -= tail;
    }
    for (place = 0; place < parcel->count; place++)
        rows += (uint32_t)is_marked(mask, place);
    if (!skip(&rest, last, head, put_vector_head(head, values_in(rows))) ||
        (size_t)(last - rest) != coded_bytes(values_in(rows)) ||
        !are_finite(rest, values_in(rows), &readout.grid))
        return 0;
    for (place = 0; is_wanted && place < parcel->count; place++) {
        if (!is_marked(mask, place))
            continue;
        at(readout.have)[parcel->first + place] = 1;
        if (read < values_in(rows))
            add_decoded(row_at(parcel->first + place), 1, rest, read, readout.width, &readout.grid);
        read += readout.width;
    }
    return 1;
}

static void receive_parcel(uint32_t link, const uint8_t *payload, const uint8_t *last)
{
    /* Once a merged parcel has left, a repeat of it must say the same. */
    int is_open = now.step < step_count && !(readout.is_merged && now.sends[0]);
    uint8_t head[HEAD_BYTES];
    uint32_t n;
    for (n = 0; n < in_count; n++) {
        const uint8_t *rest = payload;
        if (skip(&rest, last, head, put_parcel_tag(head, parcels_in + n, 0)) &&
            unpack(parcels_in + n, rest, last, is_open && !now.has_parcel[n])) {
            now.has_parcel[n] = 1;
            now.owed[n] = readout.is_acknowledged ? link + 1 : 0;
        }
    }
    for (n = 0; n < out_count && senders[link] == readout.next_hop; n++) {
        const uint8_t *rest = payload;
        if (skip(&rest, last, head, put_parcel_tag(head, parcels_out + n, 1)) && rest == last &&
            now.sends[n])
            now.due[n] = NEVER;
    }
}

/* Steps. */

static void begin_step(void)
{
    uint32_t n;
    if (now.step <= round_count)
        aggsim_compute(now.step);
    if (HAS_READOUT && now.step == round_count && readout.own != NOWHERE) {
        for (n = 0; n < readout.width; n++)
            row_at(readout.own_place)[n] += at(readout.own)[n];
        at(readout.have)[readout.own_place] = 1;
    }
    if (now.step == step_count)
        aggsim_compute(round_count + 1);
}

void aggsim_reset(void)
{
    memset(aggsim_memory, 0, sizeof aggsim_memory);
    memset(&life, 0, sizeof life);
    aggsim_forget();
}

void aggsim_seek(uint32_t inference)
{
    life.next = inference;
}

void aggsim_begin(const float *reading)
{
    /* The last LAGS readings, the oldest first. At first they are all this one. */
    const uint32_t earlier = (LAGS - 1) * AGGSIM_FEATURES;
    float *readings = at(READINGS);
    uint32_t n;
    for (n = 0; n < earlier; n++)
        readings[n] = life.has_begun ? readings[n + AGGSIM_FEATURES] : reading[n % AGGSIM_FEATURES];
    memcpy(readings + earlier, reading, AGGSIM_FEATURES * sizeof(float));
    memset(at(0), 0, sizeof(float) * CLEARED_END);
    memset(&now, 0, sizeof now);
    memcpy(now.came, pruned, sizeof now.came);
    now.inference = life.next++;
    life.has_begun = 1;
    begin_step();
}

size_t aggsim_outgoing(uint8_t *buffer, int32_t *to)
{
    size_t length = HAS_READOUT && life.has_begun ? send_acknowledgment(buffer, to) : 0;
    if (length || !life.has_begun || now.has_stalled || now.step >= step_count)
        return length;
    if (now.step < round_count)
        return send_round(buffer, to);
    return HAS_READOUT ? send_parcel(buffer, to) : 0;
}

void aggsim_receive(int32_t from, const uint8_t *payload, size_t length)
{
    uint32_t link = 0, end = link_count;
    while (link < end) {
        uint32_t middle = (link + end) / 2;
        if (senders[middle] < from)
            link = middle + 1;
        else
            end = middle;
    }
    if (!life.has_begun || link == link_count || senders[link] != from || length < 2 ||
        length > AGGSIM_PAYLOAD_BYTES)
        return;
    if ((payload[1] & 0xe0) != STRING)
        receive_round(link, payload, payload + length);
    else if (HAS_READOUT)
        receive_parcel(link, payload, payload + length);
}

int aggsim_ready(void)
{
    uint32_t n;
    if (now.has_stalled || now.step >= step_count)
        return 1;
    if (now.step < round_count)
        return has_heard_all() && now.next_told == rounds[now.step].told_end;
    for (n = 0; n < out_count; n++)
        if (now.due[n] != NEVER)
            return 0;
    return (readout.is_merged && out_count > 0) || has_all_parcels();
}

int aggsim_advance(void)
{
    if (!life.has_begun || now.step >= step_count)
        return 0;
    if (now.step < round_count) {
        now.has_stalled |= WAITS_FOR_ALL && !has_heard_all();
        end_round();
        now.next_told = rounds[now.step].told_end;
    } else if (now.step + 1 == step_count) {
        now.has_stalled |= WAITS_FOR_ALL && readout.next_hop < 0 && !has_all_parcels();
    }
    now.step++;
    if (!now.has_stalled)
        begin_step();
    return now.step < step_count;
}

const float *aggsim_output(void)
{
    const Place output = OUTPUT;
    int is_done = life.has_begun && !now.has_stalled && now.step == step_count;
    return is_done && output != NOWHERE ? at(output) : NULL;
}
