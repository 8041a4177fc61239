/* The functions that a model may need, to a float's precision and with no library. */
#ifndef AGGSIM_ELEMENTARY_H
#define AGGSIM_ELEMENTARY_H

#include <stdint.h>

#define INFINITE_FLOAT (1.0f / 0.0f)
#define NOT_A_NUMBER (0.0f / 0.0f)

/* ln 2 in two parts, of which the first has few bits, so that its multiples are exact. */
#define LN_2_HIGH 0.693359375f
#define LN_2_LOW (-2.12194440e-4f)

typedef union {
    float value;
    uint32_t bits;
} Bits;

/* As in torch, a NaN is passed on. */
static inline float larger(float x, float y)
{
    return x > y || x != x ? x : y;
}

static inline float smaller(float x, float y)
{
    return x < y || x != x ? x : y;
}

static inline float absolute(float x)
{
    return x < 0 ? -x : x;
}

/* Most of a model's time is spent here, so it takes four terms at a turn. */
static inline float dot(float total, const float *x, const float *y, int count)
{
    const float *end = x + count - count % 4;
    for (; x < end; x += 4, y += 4)
        total = total + x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3];
    for (count %= 4; count; count--)
        total += *x++ * *y++;
    return total;
}

/* 2^k e^r, with a Taylor series for the small r. */
static inline float exponential(float x)
{
    float r, sum = 1;
    int32_t k, term;
    Bits power;
    if (!(x > -87 && x < 88))
        return x < 0 ? 0 : x * INFINITE_FLOAT;
    k = (int32_t)(x * 1.44269504f + (x < 0 ? -0.5f : 0.5f));
    r = x - (float)k * LN_2_HIGH - (float)k * LN_2_LOW;
    for (term = 7; term; term--)
        sum = 1 + sum * r / (float)term;
    power.bits = (uint32_t)(k + 127) << 23;
    return sum * power.value;
}

/* k ln 2 + 2 atanh((m - 1) / (m + 1)), where x = 2^k m and m is near 1. */
static inline float logarithm(float x)
{
    float s, sum = 0;
    int32_t k, term;
    Bits m;
    if (!(x >= 1.17549435e-38f && x < INFINITE_FLOAT))
        return x > 1 ? x : x >= 0 ? -INFINITE_FLOAT : NOT_A_NUMBER;
    m.value = x;
    k = (int32_t)((m.bits + 0x004afb0d) >> 23) - 127;
    m.bits -= (uint32_t)k << 23;
    s = (m.value - 1) / (m.value + 1);
    for (term = 9; term > 0; term -= 2)
        sum = sum * s * s + 2 / (float)term;
    return (float)k * LN_2_HIGH + (s * sum + (float)k * LN_2_LOW);
}

/* Newton's method, from a guess that halves the exponent. */
static inline float square_root(float x)
{
    Bits root;
    int step;
    if (!(x > 0 && x < INFINITE_FLOAT))
        return x < 0 ? NOT_A_NUMBER : x;
    root.value = x;
    root.bits = (root.bits >> 1) + 0x1fc00000;
    for (step = 0; step < 3; step++)
        root.value = (root.value + x / root.value) / 2;
    return root.value;
}

static inline float sigmoid(float x)
{
    return 1 / (1 + exponential(-x));
}

/* Near zero the quotient would lose its digits, so a series takes over. */
static inline float hyperbolic_tangent(float x)
{
    float square = x * x;
    if (square < 0.01f)
        return x * (1 + square * (-1.0f / 3 + square * (2.0f / 15)));
    return 1 - 2 / (1 + exponential(2 * x));
}

/* Abramowitz and Stegun, formula 7.1.26, which is within 1.5e-7. */
static inline float error_function(float x)
{
    float t = 1 / (1 + 0.3275911f * absolute(x));
    float tail = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    float size = 1 - t * (0.254829592f + t * (-0.284496736f + t * tail)) * exponential(-x * x);
    return x < 0 ? -size : size;
}

/* The lower middle one of the values that are numbers. */
static inline float median(const float *values, int count)
{
    int one, other;
    for (one = 0; one < count; one++) {
        int numbers = 0, below = 0, equal = 0;
        for (other = 0; other < count; other++) {
            numbers += values[other] <= INFINITE_FLOAT;
            below += values[other] < values[one];
            equal += values[other] == values[one];
        }
        if (below <= (numbers - 1) / 2 && (numbers - 1) / 2 < below + equal)
            return values[one];
    }
    return NOT_A_NUMBER;
}

#endif
