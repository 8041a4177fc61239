/* An example host: it runs one C node over UDP, by the clock, beside other C or Python nodes.
 *
 *     cd node-3 && cc -O2 -I. -o node ../posix_host.c runtime.c model.c -lcrypto
 *     ./node ../peers.txt START < readings.csv
 *
 * START is in seconds since 1970, the same for all nodes. Line k of the input is the reading of
 * inference k, with commas or spaces between its numbers. Each output is a line of JSON. The
 * datagrams are those of docs/export.md in aggsim, and the HMAC is OpenSSL's. */
#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <math.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "node.h"

enum { VERSION = 1, HEADER = 29, MAC = 16, KEY = 32, DATAGRAM = 1232, MOST_PIECES = 64 };
enum { PIECE = DATAGRAM - HEADER - MAC };
/* Where a datagram's fields begin. */
enum { SENDER = 1, INFERENCE = 5, ROUND = 13, COUNTER = 21, NTH_PIECE = 25, PIECES = 27 };

typedef struct {
    struct addrinfo *address;
    uint8_t key[KEY];
    int has_key;
    /* In this inference: the messages sent to it, and the one from it that is coming in pieces. */
    struct {
        uint32_t sent, counter;
        uint64_t pieces;
        size_t length;
    } now;
    uint8_t payload[AGGSIM_PAYLOAD_BYTES + PIECE];
} Neighbor;

static const int32_t numbers[] = AGGSIM_NEIGHBOR_NUMBERS;
static const int listens[] = AGGSIM_NEIGHBOR_LISTENS;
static Neighbor neighbors[AGGSIM_NEIGHBORS + 1];

static int own_socket;
static uint64_t start_us, inference, step;

static void fail(const char *what, const char *detail)
{
    fprintf(stderr, "node %d: %s%s\n", AGGSIM_NUMBER, what, detail);
    exit(2);
}

static uint64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static Neighbor *neighbor_numbered(int64_t number)
{
    int n;
    for (n = 0; n < AGGSIM_NEIGHBORS; n++)
        if (numbers[n] == number)
            return neighbors + n;
    return NULL;
}

/* Setting up. */

static void read_keys(void)
{
    FILE *file = fopen("keys.json", "r");
    char line[256], hex[2 * KEY + 1];
    int number, n;
    if (!file)
        fail("start it in its own folder, which has keys.json", "");
    while (fgets(line, sizeof line, file)) {
        Neighbor *neighbor;
        if (sscanf(line, " \"%9d\": \"%64[0-9a-f]\"", &number, hex) != 2 ||
            strlen(hex) != 2 * KEY || !(neighbor = neighbor_numbered(number)))
            continue;
        for (n = 0; n < KEY; n++)
            sscanf(hex + 2 * n, "%2" SCNx8, neighbor->key + n);
        neighbor->has_key = 1;
    }
    fclose(file);
}

/* Each line has a node's number, its host and its port. It listens at its own address alone. */
static void read_peers(const char *path)
{
    FILE *file = fopen(path, "r");
    struct addrinfo hints = {.ai_socktype = SOCK_DGRAM}, *own = NULL;
    char line[512], host[256], port[16];
    int number, n;
    if (!file)
        fail("cannot read ", path);
    while (fgets(line, sizeof line, file)) {
        Neighbor *neighbor;
        if (sscanf(line, "%9d %255s %15s", &number, host, port) != 3)
            continue;
        neighbor = neighbor_numbered(number);
        if ((neighbor || number == AGGSIM_NUMBER) &&
            getaddrinfo(host, port, &hints, neighbor ? &neighbor->address : &own))
            fail("cannot use the address of the line ", line);
    }
    fclose(file);
    if (!own)
        fail("there is no line for this node in ", path);
    for (n = 0; n < AGGSIM_NEIGHBORS; n++) {
        if (!neighbors[n].address || neighbors[n].address->ai_family != own->ai_family)
            fail("each neighbor needs a line, all IPv4 or all IPv6, in ", path);
        if (!neighbors[n].has_key)
            fail("keys.json is not this node's, or has been rewritten", "");
    }
    own_socket = socket(own->ai_family, SOCK_DGRAM, 0);
    if (own_socket < 0 || bind(own_socket, own->ai_addr, own->ai_addrlen))
        fail("cannot listen at its address in ", path);
    freeaddrinfo(own);
}

/* Returns 0 at the end of the input. */
static int read_reading(float *reading)
{
    static const float missing[] = AGGSIM_MISSING_VALUES;
    static char *line;
    static size_t room;
    char *next, *end;
    int n, marker;
    if (getline(&line, &room, stdin) < 0)
        return 0;
    for (n = 0, next = line; n < AGGSIM_FEATURES; n++, next = end + (*end == ',')) {
        reading[n] = strtof(next, &end);
        if (end == next || !isfinite(reading[n]))
            fail("a reading needs a number for each feature, and has no header: ", line);
        for (marker = 0; marker < AGGSIM_MISSING_COUNT; marker++)
            if (reading[n] == missing[marker])
                fail("in training this stood for a missing reading, so fill it in: ", line);
    }
    if (end[strspn(end, " \t\r\n")])
        fail("a reading has more than its features: ", line);
    return 1;
}

/* Datagrams. */

static void put(uint8_t *at, uint64_t value, int bytes)
{
    for (; bytes--; value >>= 8)
        at[bytes] = (uint8_t)value;
}

static uint64_t get(const uint8_t *at, int bytes)
{
    uint64_t value = 0;
    while (bytes--)
        value = value << 8 | *at++;
    return value;
}

/* The start is signed too, so that nothing from an earlier deployment can be replayed. */
static void sign(const Neighbor *neighbor, const uint8_t *datagram, size_t length, uint8_t *mac)
{
    uint8_t whole[8 + DATAGRAM], digest[EVP_MAX_MD_SIZE];
    put(whole, start_us, 8);
    memcpy(whole + 8, datagram, length);
    if (!HMAC(EVP_sha256(), neighbor->key, KEY, whole, 8 + length, digest, NULL))
        fail("OpenSSL has no HMAC-SHA256", "");
    memcpy(mac, digest, MAC);
}

static void send_to(Neighbor *neighbor, const uint8_t *payload, size_t length)
{
    uint8_t datagram[DATAGRAM] = {VERSION};
    size_t piece, pieces = (length + PIECE - 1) / PIECE;
    put(datagram + SENDER, AGGSIM_NUMBER, 4);
    put(datagram + INFERENCE, inference, 8);
    put(datagram + ROUND, (AGGSIM_IS_STREAM ? inference * AGGSIM_ROUNDS : 0) + step, 8);
    put(datagram + COUNTER, neighbor->now.sent++, 4);
    put(datagram + PIECES, pieces, 2);
    for (piece = 0; piece < pieces; piece++) {
        size_t size = piece + 1 < pieces ? PIECE : length - piece * PIECE;
        put(datagram + NTH_PIECE, piece, 2);
        memcpy(datagram + HEADER, payload + piece * PIECE, size);
        sign(neighbor, datagram, HEADER + size, datagram + HEADER + size);
        /* One that the system does not take is lost, like any other. */
        sendto(own_socket, datagram, HEADER + size + MAC, 0, neighbor->address->ai_addr,
               neighbor->address->ai_addrlen);
    }
}

static void send_all(void)
{
    static uint8_t payload[AGGSIM_PAYLOAD_BYTES];
    size_t length;
    int32_t to;
    int n;
    while ((length = aggsim_outgoing(payload, &to)) > 0)
        for (n = 0; n < AGGSIM_NEIGHBORS; n++)
            if (to < 0 ? listens[n] : to == numbers[n])
                send_to(neighbors + n, payload, length);
}

/* The neighbor that has signed a datagram; NULL if none has. */
static Neighbor *signer(const uint8_t *datagram, ssize_t length)
{
    uint8_t mac[MAC];
    Neighbor *neighbor;
    if (length <= HEADER + MAC || length > DATAGRAM || datagram[0] != VERSION ||
        !(neighbor = neighbor_numbered((int64_t)get(datagram + SENDER, 4))))
        return NULL;
    sign(neighbor, datagram, (size_t)length - MAC, mac);
    return CRYPTO_memcmp(mac, datagram + length - MAC, MAC) ? NULL : neighbor;
}

/* A message's pieces leave together, so one of another message ends the wait for the rest. */
static void take_piece(Neighbor *from, const uint8_t *datagram, size_t size)
{
    uint64_t piece = get(datagram + NTH_PIECE, 2), pieces = get(datagram + PIECES, 2);
    uint32_t counter = (uint32_t)get(datagram + COUNTER, 4);
    if (piece >= pieces || pieces > MOST_PIECES || piece * PIECE > AGGSIM_PAYLOAD_BYTES)
        return;
    if (counter != from->now.counter)
        from->now.pieces = 0;
    from->now.counter = counter;
    from->now.pieces |= (uint64_t)1 << piece;
    memcpy(from->payload + piece * PIECE, datagram + HEADER, size);
    if (piece + 1 == pieces)
        from->now.length = piece * PIECE + size;
    if (from->now.pieces == UINT64_MAX >> (64 - pieces))
        aggsim_receive(numbers[from - neighbors], from->payload, from->now.length);
}

static void sleep_until(uint64_t time_us)
{
    struct timespec until = {(time_t)(time_us / 1000000), (long)(time_us % 1000000 * 1000)};
    while (now_us() < time_us)
        clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &until, NULL);
}

/* Send and receive until a time or, if there is a step to end, until that is ready. */
static void serve(uint64_t until_us, int has_step)
{
    uint64_t time_us;
    for (send_all(); !(has_step && aggsim_ready()) && (time_us = now_us()) < until_us; send_all()) {
        struct pollfd waiting = {.fd = own_socket, .events = POLLIN};
        uint64_t left_ms = (until_us - time_us + 999) / 1000;
        uint8_t datagram[DATAGRAM + 1];
        Neighbor *from;
        ssize_t length;
        if (poll(&waiting, 1, left_ms > 1000 ? 1000 : (int)left_ms) <= 0)
            continue;
        length = recv(own_socket, datagram, sizeof datagram, MSG_PEEK);
        from = signer(datagram, length);
        if (from && !has_step && get(datagram + INFERENCE, 8) == inference + 1)
            return; /* that neighbor's clock is ahead, and the socket keeps this for later */
        recv(own_socket, datagram, sizeof datagram, 0);
        if (from && get(datagram + INFERENCE, 8) == inference)
            take_piece(from, datagram, (size_t)length - HEADER - MAC);
    }
}

static void infer(const float *reading, uint64_t begin_us)
{
    static const uint64_t deadlines_us[] = AGGSIM_DEADLINES_US;
    const float *output;
    int n;
    for (n = 0; n < AGGSIM_NEIGHBORS; n++)
        memset(&neighbors[n].now, 0, sizeof neighbors[n].now);
    sleep_until(begin_us);
    aggsim_seek((uint32_t)inference);
    aggsim_begin(reading);
    step = 0;
    do
        serve(begin_us + deadlines_us[step], 1);
    while (aggsim_advance() && ++step);
    if (!(output = aggsim_output()))
        return;
    printf("{\"inference\": %" PRIu64 ", \"output\": [", inference);
    for (n = 0; n < AGGSIM_OUTPUTS; n++) {
        fputs(n ? ", " : "", stdout);
        printf(isfinite(output[n]) ? "%.9g" : "null", (double)output[n]);
    }
    printf("]}\n");
    fflush(stdout);
}

int main(int count, char **arguments)
{
    float reading[AGGSIM_FEATURES];
    char *end = NULL;
    double start_s = count == 3 ? strtod(arguments[2], &end) : 0;
    int joined = 0;
    if (!end || *end || !(start_s > 0 && start_s < 1e12))
        fail("usage: node PEERS.txt START < READINGS, with START in seconds since 1970", "");
    start_us = (uint64_t)(start_s * 1e6 + 0.5);
    read_keys();
    read_peers(arguments[1]);
    aggsim_reset();
    for (inference = 0; read_reading(reading); inference++) {
        static const uint64_t deadlines_us[] = AGGSIM_DEADLINES_US;
        uint64_t begin_us = start_us + inference * AGGSIM_PERIOD_US;
        if (now_us() > begin_us + (AGGSIM_STEPS ? deadlines_us[0] : AGGSIM_PERIOD_US)) {
            aggsim_reset(); /* too late for this one, so it goes on as after a crash */
            continue;
        }
        infer(reading, begin_us);
        joined = 1;
        serve(begin_us + AGGSIM_PERIOD_US, 0); /* a neighbor may still want an acknowledgment */
    }
    if (!joined)
        fail("its readings ended before the first inference that it could have joined", "");
    return 0;
}
