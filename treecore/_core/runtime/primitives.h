/* Compiler intrinsics and bit casts that Cython cannot express. Each is one line: algorithms belong in Cython. */
#pragma once
#include <cstdint>
#include <cstring>

#if defined(_MSC_VER)
#include <intrin.h>
#endif

#if defined(__GNUC__)
inline void prefetch(const void* address) { __builtin_prefetch(address); }
inline int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }
inline int count_trailing_zeros(uint64_t x) { return __builtin_ctzll(x); }
#else
inline void prefetch(const void*) {}
inline int bit_length(uint64_t x) { unsigned long index; return _BitScanReverse64(&index, x) ? index + 1 : 0; }
inline int count_trailing_zeros(uint64_t x) { unsigned long index; _BitScanForward64(&index, x); return index; }
#endif

#if defined(__x86_64__)
inline void spin_pause() { __builtin_ia32_pause(); }
inline bool cpu_has_avx2() { return __builtin_cpu_supports("avx2"); }
#elif defined(_M_X64)
extern "C" __declspec(dllimport) int __stdcall IsProcessorFeaturePresent(unsigned long);
inline void spin_pause() { _mm_pause(); }
inline bool cpu_has_avx2() { return IsProcessorFeaturePresent(40 /* PF_AVX2_INSTRUCTIONS_AVAILABLE */); }
#else
inline void spin_pause() {}
inline bool cpu_has_avx2() { return false; }
#endif

#if defined(__AVX2__)
#include <immintrin.h>
constexpr bool HAS_BYTE_SHUFFLE = true;
inline void shuffle_bytes(void* out, const void* source, const void* indices) { _mm_storeu_si128((__m128i*)out, _mm_shuffle_epi8(_mm_loadu_si128((const __m128i*)source), _mm_loadu_si128((const __m128i*)indices))); }
#else
constexpr bool HAS_BYTE_SHUFFLE = false;
inline void shuffle_bytes(void*, const void*, const void*) {}
#endif

inline void force_load(const void* address) { (void)*static_cast<const volatile char*>(address); }
inline int64_t double_to_bits(double x) { int64_t bits; std::memcpy(&bits, &x, 8); return bits; }
inline double bits_to_double(int64_t bits) { double x; std::memcpy(&x, &bits, 8); return x; }
inline int32_t float_to_bits(float x) { int32_t bits; std::memcpy(&bits, &x, 4); return bits; }
inline float bits_to_float(int32_t bits) { float x; std::memcpy(&x, &bits, 4); return x; }
