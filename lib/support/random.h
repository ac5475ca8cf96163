/* Counter-based random numbers: a pure function of a key and a position, so that any part of a
 * stream can be drawn in any order, on any machine, with the same outcome. */
#ifndef GIR_SUPPORT_RANDOM_H
#define GIR_SUPPORT_RANDOM_H

#include <stdint.h>

/* SplitMix64. */
static inline uint64_t gir_random_bits(uint64_t key, uint64_t position) {
  uint64_t bits = key + (position + 1) * UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

/* In [0, 1), with 24 bits, so that a float holds it exactly. */
static inline float gir_random_unit(uint64_t key, uint64_t position) {
  return (float)(int32_t)(gir_random_bits(key, position) >> 40) * 0x1p-24F;
}

#endif
