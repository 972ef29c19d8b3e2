// From a camera's frame to a model's input in one pass, with one thread for each pixel of the target.
//
// src/perception/preprocess/job.rs fills in the job, and says what its fields mean.
#include "portable.h"

typedef struct { u64 offset, pitch; u32 step; u16 x_shift, y_shift; } Channel;
typedef struct { u32 from, from_count, to, to_count, size; float scale; } Axis;
typedef struct {
    Channel source[3];
    Axis x, y;
    float to_rgb[3][4], mix[3][4], pad[3];
    u32 channels, channel_stride, pixel_stride, element_size, is_yuv;
} Job;

// The two pixels of the frame that a target pixel lies between, and the weight of the second.
typedef struct { u32 first, second; float weight; } Taps;

HELPER float clamped(float value, float high) { return fminf(fmaxf(value, 0.0f), high); }

HELPER float affine(const float weights[4], const float values[3]) {
    return weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2] + weights[3];
}

HELPER Taps taps(Axis axis, u32 index) {
    float at = clamped(fmaf(index + 0.5f, axis.scale, -0.5f), axis.from_count - 1.0f);
    u32 whole = (u32)at;
    Taps found = {axis.from + whole, axis.from + whole + (whole + 1 < axis.from_count), at - whole};
    return found;
}

HELPER void add_pixel(const u8 *frame, const Job *job, u32 x, u32 y, float weight, float sum[3]) {
    float values[3];
    UNROLLED for (int c = 0; c < 3; c++) {
        Channel from = job->source[c];
        values[c] = frame[from.offset + (y >> from.y_shift) * from.pitch + (u64)(x >> from.x_shift) * from.step];
    }
    UNROLLED for (int c = 0; c < 3; c++) {
        sum[c] += weight * (job->is_yuv ? clamped(affine(job->to_rgb[c], values), 255.0f) : values[c]);
    }
}

KERNEL preprocess(const u8 *__restrict__ frame, u8 *__restrict__ target, const Job job) {
    FOR_EACH(pixel, job.x.size * job.y.size) {
        // Left of the picture and above it, these wrap around.
        u32 column = (u32)pixel % job.x.size - job.x.to, row = (u32)pixel / job.x.size - job.y.to;
        int inside = column < job.x.to_count && row < job.y.to_count;
        float rgb[3] = {0.0f, 0.0f, 0.0f};
        if (inside) {
            Taps x = taps(job.x, column), y = taps(job.y, row);
            add_pixel(frame, &job, x.first, y.first, (1.0f - x.weight) * (1.0f - y.weight), rgb);
            add_pixel(frame, &job, x.second, y.first, x.weight * (1.0f - y.weight), rgb);
            add_pixel(frame, &job, x.first, y.second, (1.0f - x.weight) * y.weight, rgb);
            add_pixel(frame, &job, x.second, y.second, x.weight * y.weight, rgb);
        }
        UNROLLED for (u32 c = 0; c < 3; c++) {
            if (c >= job.channels) break;
            float value = inside ? affine(job.mix[c], rgb) : job.pad[c];
            u64 at = (u64)c * job.channel_stride + pixel * job.pixel_stride;
            if (job.element_size == 4) ((float *)target)[at] = value;
            else if (job.element_size == 2) ((u16 *)target)[at] = half_bits(value);
            else target[at] = (u8)(value + 0.5f);
        }
    }
}
