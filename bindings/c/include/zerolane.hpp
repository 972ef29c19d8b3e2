// zerolane for C++17: owning, move-only wrappers of zerolane.h. A call that fails throws zerolane::Error.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "zerolane.h"

namespace zerolane {

using Header = zl_header;
using Message = zl_message;
using Seconds = std::chrono::duration<double>;

inline constexpr Seconds forever{-1};

class Error : public std::runtime_error {
public:
    explicit Error(zl_status code) : std::runtime_error(zl_last_error()), status(code) {}
    zl_status status;
};

namespace detail {

inline void check(zl_status status) {
    if (status != ZL_OK) throw Error(status);
}

// Calls a function whose last parameter is its result.
template <typename Result, typename Function, typename... Arguments>
Result get(Function function, Arguments... arguments) {
    Result result{};
    check(function(arguments..., &result));
    return result;
}

template <typename T, void (*Free)(T *)>
struct Deleter {
    void operator()(T *handle) const { Free(handle); }
};

template <typename T, void (*Free)(T *)>
using Handle = std::unique_ptr<T, Deleter<T, Free>>;

}  // namespace detail

// A CUstream or cudaStream_t, which has to outlive the loans and samples that it is used on.
struct Stream : zl_stream {
    explicit Stream(void *stream, int gpu = 0) : zl_stream{stream, gpu, false} {}

    // Stands for every stream of that GPU.
    static Stream all(int gpu = 0) {
        Stream stream(nullptr, gpu);
        stream.whole_context = true;
        return stream;
    }
};

inline Message raw(size_t size) { return detail::get<Message>(zl_message_raw, size); }

inline Message tensor(const std::vector<size_t> &shape, const char *dtype) {
    return detail::get<Message>(zl_message_tensor, shape.data(), shape.size(), dtype);
}

inline Message frame(uint32_t width, uint32_t height, const char *format) {
    return detail::get<Message>(zl_message_frame, width, height, format);
}

inline Message cloud(const std::vector<zl_point_field> &fields, uint32_t step, uint32_t count) {
    return detail::get<Message>(zl_message_cloud, fields.data(), fields.size(), step, count);
}

inline Message grid(uint32_t width, uint32_t height, const char *dtype, double resolution, double x = 0, double y = 0,
                    double yaw = 0) {
    return detail::get<Message>(zl_message_grid, width, height, dtype, resolution, x, y, yaw);
}

inline Message objects(uint32_t count) { return detail::get<Message>(zl_message_objects, count); }

inline Message audio(const char *format, uint32_t rate, uint32_t channels, uint32_t samples) {
    return detail::get<Message>(zl_message_audio, format, rate, channels, samples);
}

// A slot that is being written. Destroying it unpublished gives it back.
class Loan {
public:
    explicit Loan(zl_loan *loan) : loan_(loan) {}

    template <typename T = uint8_t>
    T *data() const { return static_cast<T *>(zl_loan_data(get())); }
    size_t size() const { return zl_loan_size(get()); }
    void add_stream(const Stream &stream) { detail::check(zl_loan_add_stream(get(), &stream)); }
    void set_frame_id(const std::string &frame_id) { detail::check(zl_loan_set_frame_id(get(), frame_id.c_str())); }
    void set_time_meas(int64_t unix_ns) { detail::check(zl_loan_set_time_meas(get(), unix_ns)); }
    void set_message(const Message &message) { detail::check(zl_loan_set_message(get(), &message)); }

    void add_points(const Message &points, const void *data, size_t size) {
        detail::check(zl_loan_add_points(get(), &points, data, size));
    }
    void downsample(double voxel) { detail::check(zl_loan_downsample(get(), voxel)); }

    // If this throws, the loan is still there, and can be published again.
    void publish() {
        zl_loan *loan = loan_.release();
        zl_status status = zl_loan_publish(&loan);
        loan_.reset(loan);
        detail::check(status);
    }

    zl_loan *get() const { return loan_.get(); }

private:
    detail::Handle<zl_loan, zl_loan_free> loan_;
};

class Publisher {
public:
    Publisher(const std::string &url, const char *type_name)
        : publisher_(detail::get<zl_publisher *>(zl_publisher_new, url.c_str(), type_name)) {}

    Loan loan(const Message &message) { return lend(message, nullptr); }
    Loan loan(const Message &message, const Stream &stream) { return lend(message, &stream); }

    void publish_from(const Message &message, const void *data, size_t size) {
        detail::check(zl_publisher_publish_from(get(), &message, data, size, nullptr));
    }

    void publish_from(const Message &message, const void *device_data, size_t size, const Stream &stream) {
        detail::check(zl_publisher_publish_from(get(), &message, device_data, size, &stream));
    }

    void wait_for_subscribers(size_t count, Seconds timeout = forever) {
        detail::check(zl_publisher_wait_for_subscribers(get(), count, timeout.count()));
    }

    void flush(Seconds timeout = forever) { detail::check(zl_publisher_flush(get(), timeout.count())); }
    void set_frame_id(const std::string &frame_id) { detail::check(zl_publisher_set_frame_id(get(), frame_id.c_str())); }
    zl_publisher_stats stats() const { return detail::get<zl_publisher_stats>(zl_publisher_get_stats, get()); }
    zl_publisher *get() const { return publisher_.get(); }

private:
    Loan lend(const Message &message, const zl_stream *stream) {
        return Loan(detail::get<zl_loan *>(zl_publisher_loan, get(), &message, stream));
    }

    detail::Handle<zl_publisher, zl_publisher_free> publisher_;
};

// A received message. Destroying it gives the slot back, behind the work on the streams that it was used on.
class Sample {
public:
    explicit Sample(zl_sample *sample) : sample_(sample) {}

    // A host payload.
    template <typename T = uint8_t>
    const T *data() const { return static_cast<const T *>(find(nullptr)); }

    // A device pointer for work on that stream.
    template <typename T = uint8_t>
    const T *data(const Stream &stream) const { return static_cast<const T *>(find(&stream)); }

    // A copy on the host, wherever the payload is.
    std::vector<uint8_t> to_vector() const {
        std::vector<uint8_t> bytes(size());
        detail::check(zl_sample_read(get(), bytes.data(), bytes.size()));
        return bytes;
    }

    // The byte form, which zl_message_from_bytes reads.
    std::vector<uint8_t> to_bytes() const {
        std::vector<uint8_t> bytes(detail::get<size_t>(zl_sample_to_bytes, get(), nullptr, size_t{0}));
        detail::get<size_t>(zl_sample_to_bytes, get(), bytes.data(), bytes.size());
        return bytes;
    }

    size_t size() const { return zl_sample_size(get()); }
    // The GPU's number, or -1 for the host.
    int device() const { return zl_sample_device(get()); }
    Header header() const { return detail::get<Header>(zl_sample_header, get()); }
    Message message() const { return detail::get<Message>(zl_sample_message, get()); }
    zl_ipc_handle ipc_handle() const { return detail::get<zl_ipc_handle>(zl_sample_ipc_handle, get()); }
    zl_sample *get() const { return sample_.get(); }

private:
    const void *find(const zl_stream *stream) const { return detail::get<const void *>(zl_sample_data, get(), stream); }

    detail::Handle<zl_sample, zl_sample_free> sample_;
};

class Subscriber {
public:
    // With no type, it takes any.
    explicit Subscriber(const std::string &url, const char *type_name = nullptr)
        : subscriber_(detail::get<zl_subscriber *>(zl_subscriber_new, url.c_str(), type_name)) {}

    Sample recv() { return Sample(detail::get<zl_sample *>(zl_subscriber_recv, get(), forever.count())); }

    // Nothing, if no message comes in time.
    std::optional<Sample> try_recv(Seconds timeout = Seconds::zero()) {
        zl_sample *sample = nullptr;
        // What is left until a deadline may be negative, which must not mean forever.
        zl_status status = zl_subscriber_recv(get(), timeout.count() < 0 ? 0 : timeout.count(), &sample);
        if (status == ZL_TIMEOUT) return std::nullopt;
        detail::check(status);
        return Sample(sample);
    }

    void wait_for_publishers(size_t count, Seconds timeout = forever) {
        detail::check(zl_subscriber_wait_for_publishers(get(), count, timeout.count()));
    }

    // Readable until try_recv() has returned nothing.
    int fd() { return detail::get<int>(zl_subscriber_fd, get()); }
    zl_subscriber_stats stats() const { return detail::get<zl_subscriber_stats>(zl_subscriber_get_stats, get()); }
    zl_subscriber *get() const { return subscriber_.get(); }

private:
    detail::Handle<zl_subscriber, zl_subscriber_free> subscriber_;
};

}  // namespace zerolane
