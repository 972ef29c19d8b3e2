// Lets a kernel's body compile both for the GPU and, as plain C, for the host, where tests run it.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#define HELPER static __device__ __forceinline__
#define FOR_EACH(index, count) \
    for (u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x; index < (count); index += (u64)gridDim.x * blockDim.x)
#define COUNT(counter) atomicAdd(counter, 1u)
#define UNROLLED _Pragma("unroll")

HELPER u16 half_bits(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#else
#include <math.h>
#define KERNEL void
#define HELPER static inline
#define FOR_EACH(index, count) for (u64 index = 0; index < (count); index++)
#define COUNT(counter) (++*(counter))
#define UNROLLED
#define __align__(bytes) __attribute__((aligned(bytes)))

// Not every C compiler has a 16-bit float, so whoever builds this for the host supplies it.
u16 half_bits(float value);
#endif
