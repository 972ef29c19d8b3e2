//! Sharing methods, readers of every kind, and containers.

use zerolane::cudarc::driver::{DevicePtr, LaunchConfig, PushKernelArg, result, sys};
use zerolane::cudarc::nvrtc::Ptx;
use zerolane::{DeviceView, Error, Location, Publisher, RawData, Share, Stream, Subscriber, Url};

use crate::harness::*;
use crate::pattern::{PTX, Pattern};
use crate::rig::*;

const DISCRETE: &[&str] = &["discrete", "gpu"];

tests! {
    the_first_method_that_works_is_used_and_reported: [DEVICE],
    each_method_can_be_asked_for: [DISCRETE],
    a_plain_cuda_program_opens_the_ipc_handle: [DISCRETE],
    a_late_reader_moves_new_slabs_to_the_next_method: [DISCRETE],
    a_protected_reader_cannot_write: [&["discrete", "orin", "gpu"]],
    an_unmet_share_is_an_error_on_both_sides: [&["orin", "jetpack5"]],
    one_topic_serves_three_kinds_of_reader: [DEVICE],
    a_host_payload_is_uploaded_once: [DEVICE],
    a_reader_that_cannot_pin_memory_still_gives_slots_back: [&["discrete"]],
    copy_never_turns_each_copy_into_an_error: [DISCRETE],
    messages_left_out_by_rate_are_never_copied: [DISCRETE],
    a_latched_frame_reaches_late_readers_of_every_kind: [ALL],
    two_subscribers_share_a_process: [ALL],
    the_two_sides_number_their_gpus_differently: [&["discrete"]],
    a_users_own_pointer_takes_one_device_copy: [DEVICE],
    views_are_cudarc_kernel_arguments: [DEVICE],
    reserved_slots_are_used_first: [ALL],
    containers_share_only_a_directory: [ALL] + "namespaces",
    frames_are_larger_than_dev_shm: [ALL] + "namespaces",
    a_received_frame_is_forwarded: [ALL],
    host_topics_never_load_the_driver: [&["discrete"]],
}

/// Reads frames 0 and 1 with the options that it is told, and says where they were and how many copies that took.
fn reporting_reader() {
    let mut frames = subscriber(&hear::<String>());
    println!("ready");
    let first = next(&mut frames);
    let mut rig = if first.location() == Location::Host { Rig::host() } else { Rig::new() };
    rig.check(&first, 0);
    rig.expect(&mut frames, [1]);
    println!("{} {:?} {}", first.location(), first.share(), frames.stats().unwrap().copies);
}

fn reader_with(options: &str, visible_gpus: Option<&str>) -> Peer {
    let mut command = role_command(&[], reporting_reader);
    let mut reader = Peer::from(command.envs(visible_gpus.map(|gpus| ("CUDA_VISIBLE_DEVICES", gpus))));
    reader.say(options);
    reader.expect("ready");
    reader
}

fn best_share() -> Share {
    match backend().as_str() {
        "orin" => Share::Vmm,
        "jetpack5" => Share::Pinned,
        "gpu" => std::env::var("ZEROLANE_TEST_SHARE").map_or(Share::Ipc, |share| share.parse().unwrap()),
        _ => Share::Ipc,
    }
}

fn the_first_method_that_works_is_used_and_reported() {
    let (mut reader, rig, camera) = (reader_with("", None), Rig::new(), publisher(""));
    let copied = fake_counter("fake_cuda_host_bytes");
    (0..2).for_each(|number| rig.send(&camera, number));
    reader.expect(&format!("cuda:0 {:?} 0", Some(best_share())));
    let stats = camera.stats().unwrap();
    assert_eq!(
        (stats.share, stats.copies, fake_counter("fake_cuda_host_bytes")),
        (Some(best_share()), 0, copied)
    );
}

fn each_method_can_be_asked_for() {
    let rig = Rig::new();
    for share in Share::ALL {
        let asked = format!("share={share}");
        for (ours, theirs) in [(asked.as_str(), ""), ("", &asked)] {
            let (mut reader, camera) = (reader_with(theirs, None), publisher(ours));
            (0..2).for_each(|number| rig.send(&camera, number));
            reader.expect(&format!("cuda:0 Some({share:?}) 0"));
            reader.join();
        }
    }
}

fn a_plain_cuda_program_opens_the_ipc_handle() {
    let (rig, mut frames, camera) = (Rig::sized(4096), subscriber(""), publisher(""));
    (0..2).for_each(|number| rig.send(&camera, number));
    let held = [next(&mut frames), next(&mut frames)];
    let ipc = held[1].ipc_handle().unwrap();
    assert_eq!(ipc.offset, 4096);
    let mut plain = Peer::start(|| {
        let (rig, mut address) = (Rig::sized(4096), 0);
        let reserved = std::array::from_fn(|_| hear::<u8>() as _);
        // SAFETY: the parent holds the frame, which is as long as the picture.
        unsafe {
            sys::cuIpcOpenMemHandle_v2(&mut address, sys::CUipcMemHandle { reserved }, 1).result().unwrap();
            rig.pattern.check_at(address + hear::<u64>(), 1).unwrap();
        }
        rig.assert_right();
    });
    ipc.handle.iter().for_each(|byte| plain.say(byte));
    plain.say(ipc.offset);
    plain.join();
}

fn a_late_reader_moves_new_slabs_to_the_next_method() {
    let (rig, camera) = (Rig::new(), publisher(""));
    let old = rig.loan(&camera, 0);
    assert_eq!(old.share(), Some(Share::Ipc));
    let mut reader = reader_with("share=vmm", None);
    old.publish().unwrap();
    let new = rig.loan(&camera, 1);
    assert_eq!(new.share(), Some(Share::Vmm));
    drop(new);
    let mut host = camera.loan(rig.message()).unwrap();
    rig.pattern.draw(&mut host, 1).unwrap();
    host.publish().unwrap();
    reader.expect("cpu None 1");
}

fn a_protected_reader_cannot_write() {
    let vandal = Peer::ready(|| {
        let rig = Rig::new();
        let mut frames =
            Subscriber::<RawData>::new("test".parse::<Url>().unwrap().write_protected()).unwrap();
        println!("ready");
        let frame = next(&mut frames);
        assert_eq!(frame.share(), Some(Share::Vmm));
        // SAFETY: the frame is as long as the picture, and the write faults.
        unsafe { rig.pattern.draw_at(frame.device(rig.gpu()).unwrap().ptr(), 5) }.unwrap();
        assert_fails(rig.gpu().synchronize(), &["ILLEGAL_ADDRESS"]);
    });
    let (mut rig, mut frames, camera) = (Rig::new(), subscriber(""), publisher(""));
    rig.send(&camera, 0);
    vandal.join();
    rig.expect(&mut frames, [0]);
}

fn an_unmet_share_is_an_error_on_both_sides() {
    let reader = Peer::ready(|| {
        let mut frames = subscriber("share=ipc");
        println!("ready");
        assert_fails(frames.recv_timeout(LONG), &["share=ipc does not work"]);
        await_parent();
        assert_fails(Subscriber::<RawData>::new("test?share=ipc"), &["share=ipc does not work"]);
    });
    let (rig, camera) = (Rig::new(), publisher(""));
    assert_fails(
        camera.loan_on(&rig.stream, rig.message()),
        &["share=ipc does not work", &reader.pid().to_string()],
    );
    rig.send(&camera, 0);
    reader.join();
    assert!(matches!(camera.take_peer_error(), Some(Error::Incompatible { .. })));
}

fn one_topic_serves_three_kinds_of_reader() {
    let mut readers = [reader_with("", None), reader_with("", Some("")), reader_with("device=cpu", None)];
    let (mut rig, mut local, camera) = (Rig::new(), subscriber(""), publisher(""));
    let loan = rig.loan(&camera, 0);
    let address = loan.address();
    rig.delay(20);
    loan.publish().unwrap();
    rig.send(&camera, 1);
    assert_eq!(next(&mut local).device(rig.gpu()).unwrap().ptr(), address);
    rig.expect(&mut local, [1]);
    // Pinned memory is host memory, so there nothing has to be copied.
    let copies = if best_share() == Share::Pinned { 0 } else { 2 };
    let [gpu, blind, host] = &mut readers;
    gpu.expect(&format!("cuda:0 {:?} 0", Some(best_share())));
    blind.expect(&format!("cpu None {copies}"));
    host.expect(&format!("cpu None {copies}"));
    readers.into_iter().for_each(Peer::join);
    eventually(|| camera.stats().unwrap().subscribers == 1);
    rig.send(&camera, 2);
    assert_eq!(camera.stats().unwrap().copies, copies, "one copy serves all, and only while they are there");
}

fn a_host_payload_is_uploaded_once() {
    let mut eager = reader_with("device=cuda", None);
    let on_demand = Peer::ready(|| {
        let (mut first, mut second, mut frames) = (Rig::new(), Rig::new(), subscriber(""));
        println!("ready");
        for number in 0..2 {
            let frame = next(&mut frames);
            first.delay(30);
            first.check(&frame, number);
            second.check(&frame, number);
            assert_eq!(frame.location(), Location::Host);
        }
        first.assert_right();
        second.assert_right();
        assert_eq!(frames.stats().unwrap().copies, 2);
    });
    let (rig, camera) = (Rig::host(), publisher(""));
    (0..2).for_each(|number| rig.send(&camera, number));
    eager.expect("cuda:0 None 2");
    on_demand.join();
}

fn a_reader_that_cannot_pin_memory_still_gives_slots_back() {
    let mut command = role_command(&[], || {
        let (mut rig, mut frames) = (Rig::new(), subscriber("hold=2"));
        for number in 0..20 {
            rig.check(&next(&mut frames), number);
        }
        rig.assert_right();
    });
    let reader = Peer::from(command.env("FAKE_CUDA_PINS_NOTHING", "1"));
    let (rig, camera) = (Rig::host(), publisher_for(1, ""));
    (0..20).for_each(|number| rig.send(&camera, number));
    reader.join();
}

fn copy_never_turns_each_copy_into_an_error() {
    let (rig, host, camera) = (Rig::new(), Rig::host(), publisher(""));
    let [mut cpu, mut cuda, mut any] =
        ["cpu", "cuda", "any"].map(|to| subscriber(&format!("copy=never&device={to}")));
    rig.send(&camera, 0);
    host.send(&camera, 1);
    assert_fails(cpu.recv_timeout(LONG), &["copy=never"]);
    assert_eq!(next(&mut cpu).header().seq, 1);
    assert_eq!(next(&mut cuda).header().seq, 0);
    assert_fails(cuda.recv_timeout(LONG), &["copy=never"]);
    assert_fails(next(&mut any).to_vec(), &["copy=never"]);
    assert_fails(next(&mut any).device(rig.gpu()), &["copy=never"]);
    for stats in [cpu, cuda].map(|frames| frames.stats().unwrap()) {
        assert_eq!((stats.received, stats.lost, stats.copies), (1, 1, 0));
    }
    assert_eq!(camera.stats().unwrap().copies, 0);
}

fn messages_left_out_by_rate_are_never_copied() {
    let (rig, mut frames, camera) = (Rig::new(), subscriber("device=cpu&rate=0.001"), publisher(""));
    (0..20).for_each(|number| rig.send(&camera, number));
    Rig::host().expect(&mut frames, [0]);
    let stats = frames.stats().unwrap();
    assert_eq!((stats.skipped, stats.lost, camera.stats().unwrap().copies), (19, 0, 1));
}

fn a_latched_frame_reaches_late_readers_of_every_kind() {
    let (rig, camera) = (Rig::new(), publisher("qos=latched"));
    rig.send(&camera, 9);
    rig.delay(100);
    rig.send(&camera, 0);
    let mut readers = ["device=cpu", "", "device=cpu"].map(|options| reader_with(options, None));
    // A message that comes first takes the place of a host copy that is still being made.
    let copies = u64::from(backend() != "host" && best_share() != Share::Pinned);
    eventually(|| camera.stats().unwrap().copies == copies);
    rig.send(&camera, 1);
    for reader in &mut readers {
        let report = reader.line();
        assert!(
            report == format!("cpu None {}", 2 * copies) || report.starts_with("cuda:0 Some"),
            "{report}"
        );
    }
}

fn two_subscribers_share_a_process() {
    let mut reader = Peer::ready(|| {
        let (mut rig, mut first, mut second) = (Rig::new(), subscriber(""), subscriber(""));
        println!("ready");
        let frame = next(&mut first);
        rig.check(&frame, 0);
        rig.expect(&mut second, [0]);
        drop(first);
        std::thread::spawn(move || drop(frame)).join().unwrap();
        println!("dropped");
        rig.expect(&mut second, 1..30);
    });
    let (rig, camera) = (Rig::new(), publisher_for(2, "pool=2MiB"));
    rig.send(&camera, 0);
    reader.expect("dropped");
    (1..30).for_each(|number| rig.send(&camera, number));
    reader.join();
}

fn the_two_sides_number_their_gpus_differently() {
    let mut swapped = Peer::from(
        role_command(&[], || {
            let (mut rig, mut frames) = (Rig::on(Some(1), FRAME), subscriber(""));
            println!("ready");
            let frame = next(&mut frames);
            assert_eq!((frame.location(), frames.stats().unwrap().copies), (Location::Cuda(1), 0));
            assert_fails(frame.device(&Stream::new(0).unwrap()), &["cuda:1", "device=cuda:0"]);
            rig.check(&frame, 0);
            rig.assert_right();
        })
        .env("CUDA_VISIBLE_DEVICES", "1,0"),
    );
    swapped.expect("ready");
    let mut other_gpu = reader_with("device=cuda:0", Some("1,0"));
    let (rig, camera) = (Rig::new(), publisher(""));
    (0..2).for_each(|number| rig.send(&camera, number));
    swapped.join();
    other_gpu.expect("cuda:0 None 4");
}

fn a_users_own_pointer_takes_one_device_copy() {
    let (mut reader, rig, camera) = (reader_with("", None), Rig::new(), publisher(""));
    let stream = rig.gpu();
    // SAFETY: the stream outlives the loans.
    let raw = unsafe { Stream::from_raw(0, stream.cu_stream().cast()) }.unwrap();
    // cudarc's allocator is stream-ordered where the GPU has that, and its memory cannot be exported.
    let own = stream.clone_htod(&[vec![0; 3], Pattern::noise(FRAME)].concat()).unwrap();
    // SAFETY: the new memory is written before it is read, and both buffers outlive the stream's work.
    let sources = unsafe {
        let plain = result::malloc_sync(FRAME + 48).unwrap() + 48;
        rig.delay(20);
        rig.pattern.draw_at(plain, 1).unwrap();
        [own.device_ptr(stream).0 + 3, plain]
            .map(|address| DeviceView::from_raw(address, FRAME, &raw).unwrap())
    };
    let copied = fake_counter("fake_cuda_host_bytes");
    sources.into_iter().for_each(|source| camera.publish_from(rig.message(), source).unwrap());
    reader.expect(&format!("cuda:0 {:?} 0", Some(best_share())));
    assert_eq!((camera.stats().unwrap().copies, fake_counter("fake_cuda_host_bytes")), (2, copied));
}

fn views_are_cudarc_kernel_arguments() {
    let (mut rig, mut frames, camera) = (Rig::new(), subscriber(""), publisher(""));
    let draw =
        rig.gpu().context().load_module(Ptx::from_src(PTX)).unwrap().load_function("pattern_draw").unwrap();
    rig.send(&camera, 2);
    let (input, mut output) = (next(&mut frames), camera.loan_on(rig.gpu(), rig.message()).unwrap());
    let (from, to, len, shift) =
        (input.device(rig.gpu()).unwrap(), output.device_mut().unwrap(), FRAME as u64, 3_u64);
    // SAFETY: those are its parameters, and both frames have `len` bytes.
    unsafe {
        rig.gpu()
            .launch_builder(&draw)
            .arg(&to)
            .arg(&from)
            .arg(&len)
            .arg(&shift)
            .launch(LaunchConfig::for_num_elems(4096))
    }
    .unwrap();
    drop(to);
    output.publish().unwrap();
    rig.expect(&mut frames, [5]);
}

fn reserved_slots_are_used_first() {
    let (rig, camera) = (Rig::sized(100_000), publisher(""));
    let reserved = camera.reserve(&rig.stream, rig.message(), 3).unwrap();
    assert!(reserved.slot_size >= 100_000 && reserved.addresses.iter().all(|address| address % 256 == 0));
    for _ in 0..3 {
        let loans: Vec<_> = (0..4).map(|number| rig.loan(&camera, number)).collect();
        let ours = loans.iter().map(|loan| reserved.addresses.contains(&loan.address()));
        assert_eq!(ours.collect::<Vec<_>>(), [true, true, true, false]);
        loans.into_iter().for_each(|loan| loan.publish().unwrap());
        all_slots_come_back(&camera);
    }
}

fn containers_share_only_a_directory() {
    let contained =
        |role| Peer::from(&mut role_command(&["unshare", "-rnpmif", "--mount-proc", "--kill-child"], role));
    let mut reader = contained(reporting_reader);
    reader.say("");
    reader.expect("ready");
    let camera = contained(|| {
        assert_eq!(std::process::id(), 1);
        let (rig, camera) = (Rig::new(), publisher_for(1, ""));
        (0..2).for_each(|number| rig.send(&camera, number));
    });
    // Two processes that are both PID 1 cannot use ipc: the export succeeds, and only the open fails.
    let share = if best_share() == Share::Ipc { Share::Vmm } else { best_share() };
    reader.expect(&if backend() == "host" {
        "cpu None 0".into()
    } else {
        format!("cuda:0 Some({share:?}) 0")
    });
    camera.join();
}

fn frames_are_larger_than_dev_shm() {
    let small = ["unshare", "-rm", "sh", "-c", "mount -t tmpfs -o size=8m tmpfs /dev/shm && exec \"$0\""];
    let inside = || {
        let reader = Peer::start(|| Rig::sized(25_000_000).expect(&mut subscriber(""), 0..5));
        let (rig, camera) = (Rig::sized(25_000_000), publisher_for(1, ""));
        (0..5).for_each(|number| rig.send(&camera, number));
        reader.join();
        let mode = std::os::unix::fs::MetadataExt::mode(&std::fs::metadata("/dev/shm/zerolane-0").unwrap());
        assert_eq!(mode & 0o7777, 0o700);
    };
    Peer::from(role_command(&small, inside).env_remove("ZEROLANE_DIR")).join();
}

fn a_received_frame_is_forwarded() {
    let (mut rig, mut frames) = (Rig::new(), Subscriber::<RawData>::new("onward").unwrap());
    let relay = Peer::ready(|| {
        let (mut frames, onward) = (subscriber(""), Publisher::new("onward").unwrap());
        println!("ready");
        (0..20).for_each(|_| onward.forward(&next(&mut frames)).unwrap());
        assert_eq!(frames.stats().unwrap().copies, 0);
    });
    let camera = publisher_for(1, "pool=2MiB");
    for number in 0..20 {
        let mut loan = rig.loan(&camera, number);
        loan.set_frame_id("camera_color_optical_frame").unwrap();
        loan.set_time_meas(number as i64);
        let location = loan.location();
        loan.publish().unwrap();
        let frame = next(&mut frames);
        assert_eq!(
            (frame.header().frame_id.as_str(), frame.header().time_meas),
            ("camera_color_optical_frame", number as i64)
        );
        assert_eq!(frame.location(), location);
        rig.check(&frame, number);
    }
    rig.assert_right();
    relay.join();
}

fn host_topics_never_load_the_driver() {
    let (mut rig, mut frames, camera) = (Rig::host(), subscriber(""), publisher(""));
    rig.send(&camera, 0);
    rig.expect(&mut frames, [0]);
    assert!(mappings("libfake_cuda").is_empty());
    Stream::new(0).unwrap();
    assert!(!mappings("libfake_cuda").is_empty());
}
