// zerolane's C interface. docs/c.md is its manual.
//
// A call that can fail returns a zl_status, and zl_last_error() then says why. A NULL where an object is needed
// is an error, and freeing NULL does nothing. Time limits are in seconds, and a negative one means none.

#pragma once

// Made by cbindgen from bindings/c/src. Do not edit it.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The outcome of a call.
typedef enum zl_status {
  ZL_OK = 0,
  // Nothing came in time.
  ZL_TIMEOUT = 1,
  // A reliable subscriber's queue, or the pool, stayed full. Nothing was sent.
  ZL_BACKPRESSURE = 2,
  // A URL or an argument cannot be used.
  ZL_INVALID = 3,
  // A peer has another type, protocol version or share=.
  ZL_INCOMPATIBLE = 4,
  // The subscriber keeps as many samples as it may. The message stays queued.
  ZL_HOLD_EXCEEDED = 5,
  // It would take a copy, and a URL says copy=never.
  ZL_COPY_REFUSED = 6,
  // The payload is on the host and is wanted on a GPU, or the other way round.
  ZL_WRONG_LOCATION = 7,
  ZL_NO_GPU = 8,
  ZL_CUDA_ERROR = 9,
  ZL_OUT_OF_MEMORY = 10,
  // A peer's message was refused.
  ZL_CORRUPT = 11,
  // The loan's publisher is gone, or the object was inherited through fork.
  ZL_CLOSED = 12,
  ZL_SYSTEM_ERROR = 13,
  // A fault in zerolane itself.
  ZL_INTERNAL_ERROR = 14,
} zl_status;

// A slot that is being written. It is for one thread at a time.
typedef struct zl_loan zl_loan;

// Sends messages of one type. Several threads may use it at once.
typedef struct zl_publisher zl_publisher;

// A received message. It outlives its subscriber and its publisher, and any thread may read or free it.
typedef struct zl_sample zl_sample;

// Receives from all publishers of a topic. It is for one thread at a time.
typedef struct zl_subscriber zl_subscriber;

// An array of up to 8 dimensions.
typedef struct zl_tensor {
  // Such as "float32" or "uint8".
  char dtype[16];
  size_t ndim;
  size_t shape[8];
  // In elements.
  ptrdiff_t strides[8];
  // Where element [0, 0, ...] lies, in elements.
  size_t offset;
  // The quantisation's step, or 0 for none.
  double scale;
  int64_t zero_point;
  char name[65];
  char model_id[65];
  char layout[17];
} zl_tensor;

// Where one plane of a frame lies, in bytes.
typedef struct zl_plane {
  size_t offset;
  size_t pitch;
} zl_plane;

// A picture.
typedef struct zl_frame {
  uint32_t width;
  uint32_t height;
  // Such as "rgb8", "nv12" or "jpeg".
  char format[24];
  // 0 for a compressed format.
  size_t plane_count;
  struct zl_plane planes[3];
  uint32_t channel;
  float frequency;
  // "I", "P", "B" or "unknown".
  char picture_type[8];
  // For YUV: "bt601", "bt601_full", "bt709" or "bt709_full".
  char color[16];
} zl_frame;

// What a payload is. Start from zl_message_raw, zl_message_tensor or zl_message_frame, and edit the rest.
typedef struct zl_message {
  // "RawData", "Tensor", "CameraFrame", or the name of another type, which can only be received.
  char type_name[64];
  // The payload's length in bytes. It is yours to set for RawData and compressed frames, and else follows.
  size_t size;
  // Only for a Tensor.
  struct zl_tensor tensor;
  // Only for a CameraFrame.
  struct zl_frame frame;
} zl_message;

// A publisher's counters.
typedef struct zl_publisher_stats {
  uint64_t published;
  // Evicted from qos=sensor queues.
  uint64_t dropped;
  uint64_t copies;
  size_t subscribers;
  size_t pool_bytes;
  size_t slots;
  size_t free_slots;
} zl_publisher_stats;

// A stream in a GPU's primary context. It must outlive the loans and samples that it is used on.
typedef struct zl_stream {
  // A CUstream or cudaStream_t.
  void *handle;
  // The GPU's number.
  int device;
  // Ignore the handle, and fence every stream of that GPU.
  bool whole_context;
} zl_stream;

// A subscriber's counters.
typedef struct zl_subscriber_stats {
  uint64_t received;
  uint64_t lost;
  // Left out to keep to rate=.
  uint64_t skipped;
  uint64_t copies;
  size_t publishers;
  size_t held;
} zl_subscriber_stats;

// Where and when a message was made. Times are Unix nanoseconds.
typedef struct zl_header {
  uint64_t seq;
  uint64_t publisher_id;
  int64_t time_meas;
  int64_t time_pub;
  char frame_id[65];
} zl_header;

// What cudaIpcOpenMemHandle needs, and where the payload starts in what it opens.
typedef struct zl_ipc_handle {
  uint8_t handle[64];
  size_t offset;
} zl_ipc_handle;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Describes `size` bytes.
enum zl_status zl_message_raw(size_t size, struct zl_message *message);

// Describes a dense, row-major tensor.
enum zl_status zl_message_tensor(const size_t *shape,
                                 size_t ndim,
                                 const char *dtype,
                                 struct zl_message *message);

// Describes a frame with no padding. For a compressed format, set `size` to the capacity afterwards.
enum zl_status zl_message_frame(uint32_t width,
                                uint32_t height,
                                const char *format,
                                struct zl_message *message);

// Starts publishing "RawData", "Tensor" or "CameraFrame" on a URL.
enum zl_status zl_publisher_new(const char *url, const char *type_name, struct zl_publisher **publisher);

// Closes it, after waiting a few seconds at most until what was published can be read without it.
// Its open loans can then only be freed.
void zl_publisher_free(struct zl_publisher *publisher);

// Waits until `count` subscribers are connected.
enum zl_status zl_publisher_wait_for_subscribers(const struct zl_publisher *publisher,
                                                 size_t count,
                                                 double seconds);

// Sets the frame id, of up to 64 bytes, of all messages whose loans set none.
enum zl_status zl_publisher_set_frame_id(const struct zl_publisher *publisher, const char *frame_id);

// Fails with the reason, if a subscriber has been turned away or cut off since the last call.
enum zl_status zl_publisher_check_peers(const struct zl_publisher *publisher);

// Reads the counters.
enum zl_status zl_publisher_get_stats(const struct zl_publisher *publisher, struct zl_publisher_stats *stats);

// Lends a slot on the stream's GPU, or on the host if `stream` is NULL. It is not cleared.
enum zl_status zl_publisher_loan(const struct zl_publisher *publisher,
                                 const struct zl_message *message,
                                 const struct zl_stream *stream,
                                 struct zl_loan **loan);

// Publishes a copy of the `size` bytes at `data`: host memory, or with a stream, device memory.
// A copy on the GPU is only queued on that stream.
enum zl_status zl_publisher_publish_from(const struct zl_publisher *publisher,
                                         const struct zl_message *message,
                                         const void *data,
                                         size_t size,
                                         const struct zl_stream *stream);

// Makes `count` slots that loans of this size get first, and stores their `addresses`, which stay the same.
enum zl_status zl_publisher_reserve(const struct zl_publisher *publisher,
                                    const struct zl_message *message,
                                    const struct zl_stream *stream,
                                    uint32_t count,
                                    void **addresses);

// Where to write: a host pointer or a device pointer, aligned to 256 bytes. NULL for no loan.
void *zl_loan_data(const struct zl_loan *loan);

// The payload's length in bytes.
size_t zl_loan_size(const struct zl_loan *loan);

// Says that a device loan is also written on this stream, whose work then has to end too.
enum zl_status zl_loan_add_stream(struct zl_loan *loan, const struct zl_stream *stream);

// Sets the coordinate frame, of up to 64 bytes.
enum zl_status zl_loan_set_frame_id(struct zl_loan *loan, const char *frame_id);

// Sets the capture time, in Unix nanoseconds.
enum zl_status zl_loan_set_time_meas(struct zl_loan *loan, int64_t unix_ns);

// Describes the payload anew, within its slot: for example with the size that an encoder has used.
enum zl_status zl_loan_set_message(struct zl_loan *loan, const struct zl_message *message);

// Sends the message behind its streams' work, without waiting for that, and sets `*loan` to NULL.
// On failure nobody has got it, and `*loan` can be published again or freed.
enum zl_status zl_loan_publish(struct zl_loan **loan);

// Gives a loan back unpublished, behind its streams' work.
void zl_loan_free(struct zl_loan *loan);

// Why this thread's last failed call failed. The text is valid until the thread's next call that fails.
const char *zl_last_error(void);

// Subscribes to a URL. With NULL for `type_name`, it takes any type.
enum zl_status zl_subscriber_new(const char *url, const char *type_name, struct zl_subscriber **subscriber);

// Unsubscribes. Its samples stay valid.
void zl_subscriber_free(struct zl_subscriber *subscriber);

// Takes the next message, or returns ZL_TIMEOUT. With 0 seconds it only looks.
enum zl_status zl_subscriber_recv(struct zl_subscriber *subscriber,
                                  double seconds,
                                  struct zl_sample **sample);

// A descriptor for your own event loop. It is readable until a receive with 0 seconds has returned
// ZL_TIMEOUT. Neither read from it nor close it.
enum zl_status zl_subscriber_fd(struct zl_subscriber *subscriber, int *fd);

// Waits until `count` publishers are connected.
enum zl_status zl_subscriber_wait_for_publishers(const struct zl_subscriber *subscriber,
                                                 size_t count,
                                                 double seconds);

// Fails with the reason, if a publisher could not be connected since the last call.
enum zl_status zl_subscriber_check_peers(const struct zl_subscriber *subscriber);

// Reads the counters.
enum zl_status zl_subscriber_get_stats(const struct zl_subscriber *subscriber,
                                       struct zl_subscriber_stats *stats);

// Where and when the message was made.
enum zl_status zl_sample_header(const struct zl_sample *sample, struct zl_header *header);

// What the payload is.
enum zl_status zl_sample_message(const struct zl_sample *sample, struct zl_message *message);

// The payload's length in bytes.
size_t zl_sample_size(const struct zl_sample *sample);

// The number of the GPU that the payload is on, or -1 for the host.
int zl_sample_device(const struct zl_sample *sample);

// Where to read. With NULL for `stream`, that is a host pointer, and the payload has to be on the host.
//
// Otherwise it is a device pointer for work on that stream, and the slot is held until that work has ended.
// A host payload is then uploaded, which counts as a copy.
enum zl_status zl_sample_data(const struct zl_sample *sample,
                              const struct zl_stream *stream,
                              const void **data);

// Copies the payload into host memory of exactly its `size`. From a GPU, that waits and counts as a copy.
enum zl_status zl_sample_read(const struct zl_sample *sample, void *target, size_t size);

// The cudaIpcMemHandle of a payload that is shared by ipc.
enum zl_status zl_sample_ipc_handle(const struct zl_sample *sample, struct zl_ipc_handle *ipc);

// Gives the slot back, behind the work on the streams that it was used on. It never waits.
void zl_sample_free(struct zl_sample *sample);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
