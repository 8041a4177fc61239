/* Payloads: the MessagePack array [tag, body], with a vector's floats as the codec's bytes.
 *
 * Nothing here parses. A node knows which messages it awaits, so it writes what each would begin
 * with, and compares. CODEC_BITS and IS_QUANTIZED must be defined first. */
#ifndef AGGSIM_WIRE_H
#define AGGSIM_WIRE_H

#include "runtime.h"

/* More than any tag and the heads of its body take. */
#define HEAD_BYTES 64
/* A longer vector does not fit in an extension's type code, and spells out its shape. */
#define LONGEST_VECTOR 125
#define ANY_FLOATS 126

enum { NIL = 0xc0, BIN_8 = 0xc4, EXT_8 = 0xc7, UINT_8 = 0xcc, UINT_64 = 0xcf, FIXEXT_1 = 0xd4 };
enum { ARRAY = 0x90, STRING = 0xa0 };

/* Each put_ function writes at `at`, and returns where it has ended. */

static inline uint8_t *put_big_endian(uint8_t *at, uint32_t value, uint32_t bytes)
{
    while (bytes--)
        *at++ = (uint8_t)(value >> 8 * bytes);
    return at;
}

/* A code, of three in a row, for a number of 1, 2 or 4 bytes; and that number. */
static inline uint8_t *put_sized(uint8_t *at, uint32_t first_code, uint32_t value)
{
    uint32_t size = (uint32_t)(value > 0xff) + (value > 0xffff);
    *at++ = (uint8_t)(first_code + size);
    return put_big_endian(at, value, 1u << size);
}

static inline uint8_t *put_integer(uint8_t *at, uint64_t value)
{
    if (value < 0x80) {
        *at++ = (uint8_t)value;
        return at;
    }
    if (!(value >> 32))
        return put_sized(at, UINT_8, (uint32_t)value);
    *at++ = UINT_64;
    return put_big_endian(put_big_endian(at, (uint32_t)(value >> 32), 4), (uint32_t)value, 4);
}

static inline uint8_t *put_decimal(uint8_t *at, uint32_t value)
{
    uint32_t power = 1;
    while (value / power >= 10)
        power *= 10;
    for (; power; power /= 10)
        *at++ = (uint8_t)('0' + value / power % 10);
    return at;
}

static inline size_t coded_bytes(uint32_t count)
{
    return ((size_t)count * CODEC_BITS + 7) / 8;
}

static inline uint8_t *put_extension(uint8_t *at, uint32_t type, uint32_t bytes)
{
    uint32_t size = 0;
    while (size < 5 && bytes != 1u << size)
        size++;
    if (size < 5)
        *at++ = (uint8_t)(FIXEXT_1 + size);
    else
        at = put_sized(at, EXT_8, bytes);
    *at++ = (uint8_t)type;
    return at;
}

/* All of a vector but the codec's bytes. */
static inline uint8_t *put_vector_head(uint8_t *at, uint32_t count)
{
    uint32_t bytes = (uint32_t)coded_bytes(count), length;
    uint8_t shape[16] = {ARRAY | 3, ARRAY | 1}, *end;
    if (count <= LONGEST_VECTOR)
        return put_extension(at, count, bytes);
    end = put_integer(shape + 2, count);
    *end++ = NIL;
    length = (uint32_t)(put_sized(end, BIN_8, bytes) - shape);
    at = put_extension(at, ANY_FLOATS, length + bytes);
    memcpy(at, shape, length);
    return at + length;
}

/* Codecs. Floats are taken apart by their bits, as many a mote has no arithmetic for doubles. */

typedef union {
    float value;
    uint32_t bits;
} Float;

#define SIGN 0x80000000u
#define INFINITE 0x7f800000u

static inline uint32_t little_endian(const uint8_t *at)
{
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static inline void put_little_endian(uint8_t *at, uint32_t value, uint32_t bytes)
{
    for (; bytes--; value >>= 8)
        *at++ = (uint8_t)value;
}

/* Ties round away from zero, and what is too large becomes infinite. */
static inline uint32_t to_half(Float x)
{
    uint32_t sign = x.bits >> 16 & 0x8000;
    x.bits &= ~SIGN;
    if (x.bits >= 0x477ff000)
        return sign | 0x7c00;
    if (x.bits < 0x38800000) /* so small that it counts in steps of 2^-24 */
        return sign | ((uint32_t)(x.value * 33554432.0f) + 1) / 2;
    return sign | (x.bits - 0x38000000 + 0x1000) >> 13;
}

static inline Float from_half(uint32_t half)
{
    uint32_t size = half & 0x7fff;
    Float x;
    if (size < 0x400)
        x.value = (float)size / 16777216.0f;
    else
        x.bits = size >= 0x7c00 ? INFINITE : (size << 13) + 0x38000000;
    x.bits |= (half & 0x8000) << 16;
    return x;
}

/* What is too small for a float's full precision becomes zero, either way. */
static inline void put_double(uint8_t *at, Float x)
{
    uint32_t size = x.bits & ~SIGN;
    uint32_t high = size >= INFINITE ? 0x7ff00000 : (size >> 3) + 0x38000000;
    int is_tiny = size < 0x00800000;
    put_little_endian(at, is_tiny ? 0 : size << 29, 4);
    put_little_endian(at + 4, (x.bits & SIGN) | (is_tiny ? 0 : high), 4);
}

static inline Float from_double(const uint8_t *at)
{
    uint32_t low = little_endian(at), high = little_endian(at + 4), size = high & ~SIGN;
    Float x;
    if (size < 0x38100000)
        x.bits = 0;
    else if (size >= 0x47f00000)
        x.bits = INFINITE;
    else
        x.bits = ((size - 0x38000000) << 3 | low >> 29) + (low >> 28 & 1);
    x.bits |= high & SIGN;
    return x;
}

static inline uint32_t level_of(float value, Grid grid)
{
    const int32_t top = (int32_t)((1u << CODEC_BITS % 32) - 1);
    float steps = grid.step ? value / grid.step + 0.500001f : 0;
    int32_t below;
    if (!(steps > (float)-grid.zero)) /* as for NaN */
        return 0;
    if (steps >= (float)(top - grid.zero))
        return (uint32_t)top;
    below = (int32_t)steps;
    below += grid.zero - ((float)below > steps);
    return (uint32_t)(below < 0 ? 0 : below > top ? top : below);
}

/* Write the nth value of a vector, whose bytes have been cleared. */
static inline void encode(uint8_t *data, uint32_t n, float value, Grid grid)
{
    Float x;
    x.value = value;
    if (IS_QUANTIZED) {
        uint32_t level = level_of(value, grid), bit = (n + 1) * CODEC_BITS;
        for (; level; level >>= 1) {
            bit--;
            data[bit / 8] |= (uint8_t)((level & 1) << (7 - bit % 8));
        }
    } else if (CODEC_BITS == 16) {
        put_little_endian(data + 2 * n, to_half(x), 2);
    } else if (CODEC_BITS == 32) {
        put_little_endian(data + 4 * n, x.bits, 4);
    } else {
        put_double(data + 8 * n, x);
    }
}

static inline Float decode(const uint8_t *data, uint32_t n, const Grid *grid)
{
    Float x;
    if (IS_QUANTIZED) {
        uint32_t level = 0, bit;
        for (bit = n * CODEC_BITS; bit < (n + 1) * CODEC_BITS; bit++)
            level = level << 1 | (data[bit / 8] >> (7 - bit % 8) & 1);
        x.value = (float)((int32_t)level - grid->zero) * grid->step;
    } else if (CODEC_BITS == 16) {
        x = from_half(data[2 * n] | (uint32_t)data[2 * n + 1] << 8);
    } else if (CODEC_BITS == 32) {
        x.bits = little_endian(data + 4 * n);
    } else {
        x = from_double(data + 8 * n);
    }
    return x;
}

static inline int are_finite(const uint8_t *data, uint32_t count, const Grid *grid)
{
    while (count--)
        if ((decode(data, count, grid).bits & INFINITE) == INFINITE)
            return 0;
    return 1;
}

#endif
