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

// One field of a point.
typedef struct zl_point_field {
  char name[64];
  // Such as "float32".
  char dtype[16];
  // Bytes from the start of the point.
  uint32_t offset;
  uint32_t count;
} zl_point_field;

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

// Points with named fields.
typedef struct zl_cloud {
  // Stands for the fields of a point, within this process. zl_cloud_field gives them.
  uint32_t schema;
  // Of the schema. They are not yours to set.
  size_t field_count;
  size_t step;
  uint32_t width;
  // 1 unless the cloud is organised.
  uint32_t height;
  // How many points a loan has room for, if that is more than it has.
  uint32_t capacity;
  // Bytes after each row.
  uint32_t row_padding;
  // Each field is one array. zl_cloud_field says where.
  bool columns;
  // All coordinates are finite.
  bool dense;
  // x, y and z are int16 from min to max. Setting it also closes the gaps between fields.
  bool quantized;
  double min[3];
  double max[3];
  // How many points lay outside that box.
  uint32_t dropped;
} zl_cloud;

// A map of square cells, row by row.
typedef struct zl_grid {
  uint32_t width;
  uint32_t height;
  // "int8", "uint8", "uint16" or "float32".
  char dtype[16];
  // A cell's side in metres.
  double resolution;
  // Where the outer corner of cell (0, 0) lies.
  double origin[3];
  // A quaternion x, y, z, w.
  double orientation[4];
  float default_value;
  float free_threshold;
  float occupied_threshold;
  // In Unix nanoseconds.
  int64_t load_time;
  char map_id[65];
} zl_grid;

// A list of zl_object.
typedef struct zl_objects {
  uint32_t count;
  uint32_t channel;
  char source_id[33];
} zl_objects;

// A stretch of sound.
typedef struct zl_audio {
  // "u8", "s16", "s24", "s32" or "f32", or "opus", "aac", "mp3" or "flac".
  char format[8];
  uint32_t rate;
  uint32_t channels;
  // For each channel.
  uint32_t samples;
  // Otherwise the channels are interleaved.
  bool planar;
  char codec[33];
  char language[17];
} zl_audio;

// What a payload is. Start from zl_message_raw, zl_message_tensor or the like, and edit the rest.
typedef struct zl_message {
  // A container's name, such as "Tensor", or the name of another type, which can only be received.
  char type_name[64];
  // The payload's length in bytes. It is yours to set for RawData and compressed frames, and else follows.
  size_t size;
  // Only for a Tensor.
  struct zl_tensor tensor;
  // Only for a CameraFrame.
  struct zl_frame frame;
  // Likewise for a PointCloud, an OccupancyGrid, an ObjectArray and an AudioFrame.
  struct zl_cloud cloud;
  struct zl_grid grid;
  struct zl_objects objects;
  struct zl_audio audio;
} zl_message;

// Where and when a message was made. Times are Unix nanoseconds.
typedef struct zl_header {
  uint64_t seq;
  uint64_t publisher_id;
  int64_t time_meas;
  int64_t time_pub;
  char frame_id[65];
} zl_header;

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

// What cudaIpcOpenMemHandle needs, and where the payload starts in what it opens.
typedef struct zl_ipc_handle {
  uint8_t handle[64];
  size_t offset;
} zl_ipc_handle;

// One element of an ObjectArray's payload, in metres, seconds and radians.
typedef struct zl_object {
  double position[3];
  uint64_t track_id;
  float size[3];
  float yaw;
  float velocity[3];
  float acceleration[3];
  // Of the position, row by row.
  float covariance[9];
  float score;
  uint32_t class_id;
  // 0 unknown, 1 stationary, 2 moving, 3 stopped, 4 parked.
  uint16_t motion;
  // 0 unknown, 1 lidar, 2 camera, 3 radar, 4 fusion, 5 ultrasonic.
  uint16_t source;
  // Padded with zeros, so it has no NUL if it is full.
  char label[40];
} zl_object;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Describes `count` points of `step` bytes, in no order.
enum zl_status zl_message_cloud(const struct zl_point_field *fields,
                                size_t field_count,
                                uint32_t step,
                                uint32_t count,
                                struct zl_message *message);

// Gives field number `index` as it is stored, where it starts in the payload, and the bytes from one point's to the next's.
enum zl_status zl_cloud_field(const struct zl_cloud *cloud,
                              size_t index,
                              struct zl_point_field *found,
                              size_t *start,
                              size_t *stride);

// Describes a map whose cell (0, 0) has its outer corner at (x, y), turned anticlockwise by `yaw` radians.
enum zl_status zl_message_grid(uint32_t width,
                               uint32_t height,
                               const char *dtype,
                               double resolution,
                               double x,
                               double y,
                               double yaw,
                               struct zl_message *message);

// Gives the index, `row * width + column`, of the cell that a point of the world lies in, or -1 beyond the map.
enum zl_status zl_grid_world_to_cell(const struct zl_grid *grid,
                                     double x,
                                     double y,
                                     int64_t *index);

// Gives the centre of a cell in the world.
enum zl_status zl_grid_cell_to_world(const struct zl_grid *grid,
                                     uint32_t column,
                                     uint32_t row,
                                     double *x,
                                     double *y);

// Describes `count` objects. If fewer are written, lower the count and pass the message to zl_loan_set_message.
enum zl_status zl_message_objects(uint32_t count,
                                  struct zl_message *message);

// Describes interleaved sound. For a compressed format, set `size` to the capacity afterwards.
enum zl_status zl_message_audio(const char *format,
                                uint32_t rate,
                                uint32_t channels,
                                uint32_t samples,
                                struct zl_message *message);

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

// Adds the points of another buffer to a host cloud that has the capacity, in its own layout and quantisation. Fields are
// matched by name.
enum zl_status zl_loan_add_points(struct zl_loan *loan,
                                  const struct zl_message *points,
                                  const void *data,
                                  size_t size);

// Leaves one point of a host cloud for each cube of side `voxel`, at their centroid.
enum zl_status zl_loan_downsample(struct zl_loan *loan, double voxel);

// Gives the x, y and z of all `count` points of a host cloud, however they are stored.
enum zl_status zl_sample_xyz(const struct zl_sample *sample, double (*xyz)[3], size_t count);

// Gives the `size` of a sample's byte form, and writes that to `target` unless `capacity` is too small.
enum zl_status zl_sample_to_bytes(const struct zl_sample *sample,
                                  void *target,
                                  size_t capacity,
                                  size_t *size);

// Checks a byte form, and gives its message, its header and where its payload lies within it.
enum zl_status zl_message_from_bytes(const void *bytes,
                                     size_t size,
                                     struct zl_message *message,
                                     struct zl_header *header,
                                     const void **payload);

// Starts publishing a container, such as "RawData", "Tensor" or "CameraFrame", on a URL.
enum zl_status zl_publisher_new(const char *url, const char *type_name, struct zl_publisher **publisher);

// Closes it, after waiting a few seconds at most until what was published can be read without it.
// Its open loans can then only be freed.
void zl_publisher_free(struct zl_publisher *publisher);

// Waits until `count` subscribers are connected.
enum zl_status zl_publisher_wait_for_subscribers(const struct zl_publisher *publisher,
                                                 size_t count,
                                                 double seconds);

// Waits until what has been published has left for the other back ends.
enum zl_status zl_publisher_flush(const struct zl_publisher *publisher, double seconds);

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
