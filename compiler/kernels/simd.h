// The widest vector of floats that the target has. Arithmetic uses the compiler's vector
// extensions, so only what is here differs between instruction sets.
//
// A "quad" is four floats: the 128 bits within which every instruction set shuffles cheaply.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "kernels.h"

namespace pyplex::kernels {

#if defined(__AVX512F__)
constexpr Index kLanes = 16;
#elif defined(__AVX2__)
constexpr Index kLanes = 8;
#else
constexpr Index kLanes = 4;
#endif
constexpr Index kQuads = kLanes / 4;

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr Index kRegisters = 32;
#else
constexpr Index kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(kLanes * sizeof(float))));
using IntVec = std::int32_t __attribute__((vector_size(kLanes * sizeof(float))));
using Quad = float __attribute__((vector_size(4 * sizeof(float))));

template <typename Vector = Vec>
Vector load(const float* from) {
  Vector result;
  std::memcpy(&result, from, sizeof result);
  return result;
}

template <typename Vector>
void store(float* to, Vector value) {
  std::memcpy(to, &value, sizeof value);
}

inline Vec broadcast(float value) { return value - Vec{}; }

// For each instruction set:
//   loadFirst, storeFirst   touch only the first `count` floats. The other lanes load as zero.
//   repeatQuad              has the same four floats in each quad.
//   loadRepeated            is that for a quad in memory, where it takes a load and no shuffle.
//   gatherQuads             has quadAt(i) in quad i.
//   zip, zipPairs           interleave the lanes, or pairs of lanes, of each half of each quad.
// NOLINTBEGIN(portability-simd-intrinsics)
#if defined(__AVX512F__)

inline __mmask16 firstLanes(Index count) { return static_cast<__mmask16>((1U << count) - 1); }
inline Vec loadFirst(const float* from, Index count) {
  return _mm512_maskz_loadu_ps(firstLanes(count), from);
}
inline void storeFirst(float* to, Vec value, Index count) {
  _mm512_mask_storeu_ps(to, firstLanes(count), value);
}
// With a full mask, these are the plain instructions. GCC 12 warns about its own unmasked forms.
constexpr __mmask16 kAllLanes = 0xffff;
inline Vec repeatQuad(Quad quad) { return _mm512_maskz_broadcast_f32x4(kAllLanes, quad); }
inline Vec loadRepeated(const float* from) { return repeatQuad(load<Quad>(from)); }
template <typename QuadAt>
Vec gatherQuads(QuadAt quadAt) {
  Vec result = _mm512_mask_broadcast_f32x4(repeatQuad(quadAt(0)), 0x00f0, quadAt(1));
  result = _mm512_mask_broadcast_f32x4(result, 0x0f00, quadAt(2));
  return _mm512_mask_broadcast_f32x4(result, 0xf000, quadAt(3));
}
inline std::array<Vec, 2> zip(Vec a, Vec b) {
  return {_mm512_maskz_unpacklo_ps(kAllLanes, a, b), _mm512_maskz_unpackhi_ps(kAllLanes, a, b)};
}
inline std::array<Vec, 2> zipPairs(Vec a, Vec b) {
  return {_mm512_maskz_shuffle_ps(kAllLanes, a, b, 0x44),
          _mm512_maskz_shuffle_ps(kAllLanes, a, b, 0xee)};
}

#elif defined(__AVX2__)

inline __m256i firstLanes(Index count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
inline Vec loadFirst(const float* from, Index count) {
  return _mm256_maskload_ps(from, firstLanes(count));
}
inline void storeFirst(float* to, Vec value, Index count) {
  _mm256_maskstore_ps(to, firstLanes(count), value);
}
inline Vec repeatQuad(Quad quad) { return _mm256_set_m128(quad, quad); }
// The instruction needs no alignment, whatever the type says.
inline Vec loadRepeated(const float* from) {
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
}
template <typename QuadAt>
Vec gatherQuads(QuadAt quadAt) {
  return _mm256_set_m128(quadAt(1), quadAt(0));
}
inline std::array<Vec, 2> zip(Vec a, Vec b) {
  return {_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b)};
}
inline std::array<Vec, 2> zipPairs(Vec a, Vec b) {
  return {_mm256_shuffle_ps(a, b, 0x44), _mm256_shuffle_ps(a, b, 0xee)};
}

#else

inline Vec loadFirst(const float* from, Index count) {
  Vec result{};
  for (Index i = 0; i < count; ++i) result[i] = from[i];
  return result;
}
inline void storeFirst(float* to, Vec value, Index count) {
  for (Index i = 0; i < count; ++i) to[i] = value[i];
}
inline Vec repeatQuad(Quad quad) { return quad; }
inline Vec loadRepeated(const float* from) { return load(from); }
template <typename QuadAt>
Vec gatherQuads(QuadAt quadAt) {
  return quadAt(0);
}
inline std::array<Vec, 2> zip(Vec a, Vec b) {
  return {Vec{a[0], b[0], a[1], b[1]}, Vec{a[2], b[2], a[3], b[3]}};
}
inline std::array<Vec, 2> zipPairs(Vec a, Vec b) {
  return {Vec{a[0], a[1], b[0], b[1]}, Vec{a[2], a[3], b[2], b[3]}};
}

#endif
// NOLINTEND(portability-simd-intrinsics)

/// For a loop whose last vector may be short: `left` floats remain, which may be more than fit.
inline Vec loadUpTo(const float* from, Index left) {
  return left >= kLanes ? load(from) : loadFirst(from, left);
}

inline void storeUpTo(float* to, Vec value, Index left) {
  left >= kLanes ? store(to, value) : storeFirst(to, value, left);
}

inline Quad quadOf(Vec value, Index quad) {
  return Quad{value[4 * quad], value[4 * quad + 1], value[4 * quad + 2], value[4 * quad + 3]};
}

inline Quad loadQuadUpTo(const float* from, Index left) {
  return left >= 4 ? load<Quad>(from) : quadOf(loadFirst(from, left), 0);
}

inline void storeQuadUpTo(float* to, Quad value, Index left) {
  left >= 4 ? store(to, value) : storeFirst(to, repeatQuad(value), left);
}

/// Transposes, in each quad, the 4 by 4 matrix whose rows are the four vectors.
inline std::array<Vec, 4> transposeQuads(Vec a, Vec b, Vec c, Vec d) {
  const auto [abLow, abHigh] = zip(a, b);
  const auto [cdLow, cdHigh] = zip(c, d);
  const auto [first, second] = zipPairs(abLow, cdLow);
  const auto [third, fourth] = zipPairs(abHigh, cdHigh);
  return {first, second, third, fourth};
}

}  // namespace pyplex::kernels
