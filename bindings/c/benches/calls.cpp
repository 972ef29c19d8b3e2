// The CPU cost of one message of each container, from loan to release, on one thread, with 1 and with 8 subscribers.
// docs/performance.md says how to build it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>
#include <zerolane.hpp>

namespace {

// The median of several turns, in nanoseconds.
double hand_off(const zerolane::Message &message, int readers) {
    constexpr int turns = 21, rounds = 20000;
    zerolane::Publisher publisher("intra://bench", message.type_name);
    std::vector<zerolane::Subscriber> subscribers;
    for (int reader = 0; reader < readers; ++reader) subscribers.emplace_back("intra://bench", message.type_name);
    std::vector<double> times;
    for (int turn = 0; turn < turns; ++turn) {
        auto start = std::chrono::steady_clock::now();
        for (int round = 0; round < rounds; ++round) {
            zerolane::Loan loan = publisher.loan(message);
            loan.data()[0] = uint8_t(round);
            loan.publish();
            for (auto &subscriber : subscribers)
                if (subscriber.try_recv().value().data()[0] != uint8_t(round)) throw std::runtime_error("a wrong byte");
        }
        times.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / rounds);
    }
    std::sort(times.begin(), times.end());
    return times[turns / 2];
}

}  // namespace

int main() {
    std::vector<zl_point_field> xyz = {{"x", "float32", 0, 1}, {"y", "float32", 4, 1}, {"z", "float32", 8, 1}};
    for (const zerolane::Message &message :
         {zerolane::raw(64), zerolane::raw(100'000'000), zerolane::frame(3840, 2160, "nv12"), zerolane::tensor({8400, 84}, "float32"),
          zerolane::cloud(xyz, 12, 262'144), zerolane::grid(4000, 4000, "int8", 0.05), zerolane::objects(100),
          zerolane::audio("s16", 48'000, 2, 480)})
        std::printf("%-14s %5.0f ns, to 8 subscribers %5.0f ns\n", message.type_name, hand_off(message, 1), hand_off(message, 8));
}
