// The part of CUDA C++ that the kernels use, for g++. runtime.cpp has the other side.
#pragma once
#include <math.h>

#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Index {
  unsigned x, y;
};

#pragma GCC visibility push(hidden)
// Each is fixed for the life of a thread.
[[gnu::const]] Index thread_index(), block_index(), grid_size();
void wait_for_block(int line);
double exchange_in_warp(unsigned mask, double value, int distance, int line);
#pragma GCC visibility pop

#define threadIdx thread_index()
#define blockIdx block_index()
#define gridDim grid_size()
#define __syncthreads() wait_for_block(__LINE__)
#define __shfl_xor_sync(mask, value, distance) shuffle(mask, value, distance, __LINE__)

template <class T>
T shuffle(unsigned mask, T value, int distance, int line) {
  static_assert(std::is_floating_point_v<T>);
  return exchange_in_warp(mask, value, distance, line);
}

template <class T>
T min(T a, T b) { return b < a ? b : a; }
template <class T>
T max(T a, T b) { return a < b ? b : a; }

// A parameter as NumPy would describe it, or what it points to.
struct Description {
  int pointer, kind, bytes;
};

template <class Parameter, class T = std::remove_pointer_t<Parameter>>
constexpr Description description = {
    std::is_pointer_v<Parameter>,
    std::is_class_v<T> ? 'V' : std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u', sizeof(T)};

template <class... Parameters>
int describe(void (*)(Parameters...), Description* next) {
  ((*next++ = description<Parameters>), ...);
  return sizeof...(Parameters);
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), const char* slots, std::index_sequence<I...>) {
  kernel(*reinterpret_cast<const Parameters*>(slots + I * SLOT_BYTES)...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), const char* slots) {
  call(kernel, slots, std::index_sequence_for<Parameters...>());
}

#define EXPORT(kernel)                                                                 \
  extern "C" int describe_##kernel(Description* out) { return describe(kernel, out); } \
  extern "C" void call_##kernel(const char* slots) { call(kernel, slots); }
