// Every call of the C interface, through the C++ wrapper where that has it. With "gpu", also on a raw stream.
#undef NDEBUG
#include <dlfcn.h>

#include <cassert>
#include <cmath>
#include <cstring>
#include <thread>
#include <zerolane.hpp>

using namespace std::chrono_literals;
namespace zl = zerolane;

template <typename Call>
void fails(zl_status status, const char *cause, Call call) {
    try {
        call();
    } catch (const zl::Error &error) {
        assert(error.status == status && std::strstr(error.what(), cause));
        return;
    }
    assert(!"it did not fail");
}

static void tensors_keep_every_field() {
    zl::Publisher publisher("tensors?timeout=10ms", "Tensor");
    zl::Subscriber subscriber("tensors?depth=1&hold=1", "Tensor");
    subscriber.wait_for_publishers(1, 0s);
    zl::Message sent = zl::tensor({2, 3}, "int16");
    sent.tensor.strides[0] = -3, sent.tensor.offset = 3, sent.tensor.scale = 0.5, sent.tensor.zero_point = 7;
    std::strcpy(sent.tensor.name, std::string(64, 'n').c_str());
    std::strcpy(sent.tensor.model_id, "resnet18");
    std::strcpy(sent.tensor.layout, "NC");
    const int16_t values[6] = {1, 2, 3, 4, 5, 6};
    publisher.publish_from(sent, values, sizeof values);

    zl::Loan loan = publisher.loan(sent);
    loan.set_frame_id("base_link");
    loan.set_time_meas(42);
    fails(ZL_BACKPRESSURE, "is behind", [&] { loan.publish(); });
    std::optional<zl::Sample> first = subscriber.try_recv(60s);
    zl::Message received = first->message();
    assert(std::memcmp(&received.tensor, &sent.tensor, offsetof(zl_tensor, layout) + 17) == 0);
    assert(received.size == 12 && first->data<int16_t>()[5] == 6 && first->device() == -1);

    loan.publish();
    fails(ZL_INVALID, "*loan is NULL", [&] { loan.publish(); });
    fails(ZL_HOLD_EXCEEDED, "hold=", [&] { subscriber.recv(); });
    std::thread([sample = std::move(first)] {}).join();
    zl::Header header = subscriber.recv().header();
    assert(header.seq == 1 && header.time_meas == 42 && std::string(header.frame_id) == "base_link");
    assert(!subscriber.try_recv() && !subscriber.try_recv(-1s) && subscriber.stats().received == 2);
}

static void frames_are_padded_or_compressed() {
    zl::Subscriber any("frames");
    zl::Publisher camera("frames", "CameraFrame");
    zl::Message padded = zl::frame(4, 2, "nv12"), video = zl::frame(64, 48, "h264");
    padded.frame.planes[0] = {0, 8}, padded.frame.planes[1] = {100, 8}, video.size = 1000;
    void *reserved[2];
    assert(zl_publisher_reserve(camera.get(), &padded, nullptr, 2, reserved) == ZL_OK);
    zl::Loan loan = camera.loan(padded);
    assert(loan.data() == reserved[0] && loan.size() == 108);
    loan.publish();
    assert(any.recv().message().frame.planes[1].offset == 100);

    loan = camera.loan(video);
    std::memcpy(loan.data(), "nal", video.size = 3);
    std::strcpy(video.frame.picture_type, "P");
    loan.set_message(video);
    loan.publish();
    zl::Sample sample = any.recv();
    assert(sample.to_vector() == std::vector<uint8_t>({'n', 'a', 'l'}) && *sample.message().frame.picture_type == 'P');
    fails(ZL_WRONG_LOCATION, "share=ipc", [&] { sample.ipc_handle(); });
    fails(ZL_INCOMPATIBLE, "publishes CameraFrame", [] { zl::Subscriber("frames", "Tensor"); });
    assert(zl_publisher_check_peers(camera.get()) == ZL_INCOMPATIBLE && zl_subscriber_check_peers(any.get()) == ZL_OK);
}

static void misuse_is_an_error() {
    fails(ZL_INVALID, "valid are shm, intra", [] { zl::Subscriber("udp://x"); });
    fails(ZL_INVALID, "not UTF-8", [] { zl::Subscriber("\xff"); });
    fails(ZL_INVALID, "valid are RawData", [] { zl::Publisher("x", "Image"); });
    fails(ZL_INVALID, "at most 8", [] { zl::tensor(std::vector<size_t>(9, 1), "uint8"); });
    fails(ZL_INVALID, "valid are rgb8", [] { zl::frame(1, 1, "rgb"); });
    fails(ZL_INVALID, "too large", [] { zl::raw(SIZE_MAX); });
    std::optional<zl::Publisher> publisher(std::in_place, "misuse", "RawData");
    zl::Message garbage;
    std::memset(&garbage, 1, sizeof garbage);
    fails(ZL_INVALID, "no terminating NUL", [&] { publisher->loan(garbage); });
    fails(ZL_INVALID, "carries RawData", [&] { publisher->loan(zl::tensor({}, "uint8")); });
    fails(ZL_INVALID, "describes 4 bytes, not 3", [&] { publisher->publish_from(zl::raw(4), "abc", 3); });
    fails(ZL_INVALID, "data is NULL", [&] { publisher->publish_from(zl::raw(4), nullptr, 4); });
    fails(ZL_INVALID, "NaN", [&] { publisher->wait_for_subscribers(1, zl::Seconds(NAN)); });
    fails(ZL_INVALID, "NaN", [&] { publisher->flush(zl::Seconds(NAN)); });
    fails(ZL_TIMEOUT, "1 subscribers", [&] { publisher->wait_for_subscribers(1, 1ms); });
    fails(ZL_NO_GPU, "no GPU", [&] { publisher->loan(zl::raw(1), zl::Stream::all(99)); });
    fails(ZL_OUT_OF_MEMORY, "out of memory", [&] { publisher->loan(zl::raw(1ull << 40)); });
    zl::Loan orphan = publisher->loan(zl::raw(1));
    publisher.reset();
    *orphan.data() = 1;
    fails(ZL_CLOSED, "closed", [&] { orphan.publish(); });

    zl_sample *sample = reinterpret_cast<zl_sample *>(&sample);
    assert(zl_subscriber_recv(nullptr, 0, &sample) == ZL_INVALID && sample == nullptr);
    assert(zl_publisher_new("x", "Tensor", nullptr) == ZL_INVALID && zl_loan_publish(nullptr) == ZL_INVALID);
    zl_publisher_free(nullptr), zl_subscriber_free(nullptr), zl_loan_free(nullptr), zl_sample_free(nullptr);
}

template <typename... Arguments>
void cu(const char *name, Arguments... arguments) {
    static void *driver = dlopen("libcuda.so", RTLD_NOW);
    assert(reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...) == 0);
}

static void raw_streams_and_device_pointers() {
    void *context, *handle;
    cu("cuInit", 0);
    cu("cuDevicePrimaryCtxRetain", &context, 0);
    cu("cuCtxSetCurrent", context);
    cu("cuStreamCreate", &handle, 1);
    zl::Stream stream(handle);
    zl::Publisher publisher("device", "RawData");
    zl::Subscriber subscriber("device");

    zl::Loan loan = publisher.loan(zl::raw(3), stream);
    loan.add_stream(zl::Stream::all());
    cu("cuMemcpyHtoDAsync_v2", loan.data(), "gpu", size_t{3}, handle);
    loan.publish();
    zl::Sample first = subscriber.recv();
    assert(first.device() == 0 && first.ipc_handle().offset == 0);
    fails(ZL_WRONG_LOCATION, "cuda:0", [&] { first.data(); });
    publisher.publish_from(zl::raw(2), first.data(stream) + 1, 2, stream);
    assert(subscriber.recv().to_vector() == std::vector<uint8_t>({'p', 'u'}));
    assert(publisher.stats().copies == 1 && subscriber.stats().copies == 1);
}

static void clouds_are_quantised_and_stored() {
    zl::Subscriber any("clouds");
    zl::Publisher lidar("clouds", "PointCloud");
    const float points[3][4] = {{1, 1, 1, 7}, {1.5, 1.5, 1.5, 8}, {99, 0, 0, 9}};
    const std::vector<zl_point_field> fields = {
        {"x", "float32", 0, 1}, {"y", "float32", 4, 1}, {"z", "float32", 8, 1}, {"intensity", "float32", 12, 1}};
    zl::Message target = zl::cloud(fields, 16, 0);
    target.cloud.capacity = 3, target.cloud.columns = target.cloud.quantized = true;
    for (int axis = 0; axis < 3; axis++) target.cloud.min[axis] = -4, target.cloud.max[axis] = 4;
    zl::Loan loan = lidar.loan(target);
    loan.add_points(zl::cloud(fields, 16, 3), points, sizeof points);
    loan.downsample(2);
    loan.publish();

    zl::Sample sample = any.recv();
    double xyz[1][3];
    assert(zl_sample_xyz(sample.get(), xyz, 1) == ZL_OK && std::abs(xyz[0][2] - 1.25) < 1e-3);
    assert(zl_sample_xyz(sample.get(), xyz, 2) == ZL_INVALID);
    std::vector<uint8_t> stored = sample.to_bytes();
    zl::Message read;
    zl::Header header;
    const void *payload;
    assert(zl_message_from_bytes(stored.data(), stored.size() - 1, &read, &header, &payload) == ZL_INVALID);
    assert(zl_message_from_bytes(stored.data(), stored.size(), &read, &header, &payload) == ZL_OK);
    zl_point_field field;
    size_t start, stride;
    assert(zl_cloud_field(&read.cloud, 3, &field, &start, &stride) == ZL_OK && std::string(field.name) == "intensity");
    assert(read.cloud.dropped == 1 && stride == 4 && static_cast<const float *>(payload)[start / 4] == 7);
    lidar.publish_from(read, payload, read.size);
    assert(any.recv().to_vector() == sample.to_vector());
}

static zl::Message there_and_back(const zl::Message &message) {
    zl::Subscriber any("others");
    zl::Publisher publisher("others", message.type_name);
    publisher.loan(message).publish();
    return any.recv().message();
}

static void grids_objects_and_sound_keep_their_fields() {
    zl::Message map = zl::grid(4, 2, "uint16", 0.5, 10, 20, std::acos(0)), list = zl::objects(3), sound = zl::audio("aac", 8000, 2, 0);
    std::strcpy(map.grid.map_id, "floor"), std::strcpy(list.objects.source_id, "radar"), std::strcpy(sound.audio.language, "de");
    sound.size = 11;
    map = there_and_back(map), list = there_and_back(list), sound = there_and_back(sound);
    double x, y;
    int64_t cell;
    assert(zl_grid_cell_to_world(&map.grid, 3, 1, &x, &y) == ZL_OK && std::abs(x - 9.25) < 1e-9);
    assert(zl_grid_world_to_cell(&map.grid, x, y, &cell) == ZL_OK && cell == 7 && std::string(map.grid.map_id) == "floor");
    assert(map.size == 16 && list.size == 3 * sizeof(zl_object) && std::string(list.objects.source_id) == "radar");
    assert(sound.size == 11 && sound.audio.channels == 2 && std::string(sound.audio.language) == "de");
}

int main(int count, char **) {
    tensors_keep_every_field();
    frames_are_padded_or_compressed();
    clouds_are_quantised_and_stored();
    grids_objects_and_sound_keep_their_fields();
    misuse_is_an_error();
    if (count > 1) raw_streams_and_device_pointers();
}
