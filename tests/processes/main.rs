//! Tests with real processes, each on every kind of memory that it applies to.
//!
//! A test's name ends in its back end: `host`, one of the fake driver's profiles, `gpu` for a real one, or a scheme.
//! Those that this machine cannot run are ignored, unless `ZEROLANE_TEST_REQUIRE` lists what they need
//! (`gpu`, `namespaces`, `onnx`, `root`, `dds`, `zenoh`, `shm2`).

mod bad_input;
mod command;
mod conformance;
mod devices;
mod exhaustion;
mod harness;
mod inference;
mod layout;
mod lifetime;
mod models;
mod ordering;
#[allow(dead_code, reason = "the command uses all of it")]
#[path = "../../src/bin/zerolane/pattern.rs"]
mod pattern;
mod pipelines;
mod preprocessing;
mod recordings;
mod rig;
mod services;
mod soak;
mod watching;

fn main() -> std::process::ExitCode {
    harness::main(&[
        ordering::TESTS,
        lifetime::TESTS,
        devices::TESTS,
        layout::TESTS,
        exhaustion::TESTS,
        bad_input::TESTS,
        command::TESTS,
        preprocessing::TESTS,
        inference::TESTS,
        pipelines::TESTS,
        services::TESTS,
        watching::TESTS,
        conformance::TESTS,
        recordings::TESTS,
        soak::TESTS,
    ])
}
