//! Wrong types, corrupt memory, missing resources and other users: a clear error, and nothing lost to it.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};
use rustix::process::{Gid, Resource, Rlimit, Uid, getrlimit, setrlimit};
use zerolane::{Container, DType, Error, Message, Publisher, RawData, Stream, Subscriber, Tensor};

use crate::harness::*;
use crate::rig::*;

tests! {
    a_type_mismatch_is_told_to_both_sides: [HOST],
    another_protocol_version_is_told_to_both_sides: [HOST],
    a_descriptor_that_points_outside_is_refused: [ALL],
    a_shape_that_points_outside_is_refused: [HOST],
    a_reader_that_writes_garbage_harms_nobody_else: [HOST],
    a_publisher_that_writes_garbage_crashes_no_reader: [HOST],
    a_reader_cannot_make_payloads_writable: [HOST],
    no_memory_is_an_error_that_passes: [ALL],
    no_descriptors_is_an_error_that_loses_nothing: [HOST],
    no_address_space_is_an_error_that_loses_nothing: [HOST],
    no_driver_is_an_error: [HOST],
    a_long_directory_works_and_a_bad_one_is_named: [HOST],
    another_user_connects_only_where_that_is_meant: [HOST] + "root",
    a_root_container_and_a_user_share_a_directory_on_purpose: [ALL] + "root" + "namespaces",
}

/// The words of this process's first channel.
fn channel() -> &'static [AtomicU64] {
    let (range, _) = mappings("zerolane-channel").remove(0);
    // SAFETY: it is writable shared memory, and the tests keep its endpoint alive.
    unsafe { std::slice::from_raw_parts(range.start as *const AtomicU64, range.len() / 8) }
}

fn a_type_mismatch_is_told_to_both_sides() {
    let (mut rig, mut frames, camera) = (Rig::host(), subscriber(""), publisher(""));
    rig.send(&camera, 0);
    Peer::start(|| {
        assert_fails(Subscriber::<Tensor>::new("test"), &["publishes RawData", "subscribes to Tensor"]);
        assert_fails(Publisher::<Tensor>::new("test"), &["publishes Tensor", "subscribes to RawData"]);
    })
    .join();
    rig.send(&camera, 1);
    rig.expect(&mut frames, 0..2);
    assert_fails(camera.wait_for_subscribers(2, LONG), &["subscribes to Tensor"]);
    drop(camera);
    assert_fails(frames.recv_timeout(LONG), &["publishes Tensor"]);
}

fn another_protocol_version_is_told_to_both_sides() {
    let camera = publisher("");
    let path = std::fs::read_dir("run").unwrap().next().unwrap().unwrap().path().with_extension("zl");
    let send = |packet: &[u8]| {
        let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        net::connect(&socket, &SocketAddrUnix::new(&path).unwrap()).unwrap();
        net::send(&socket, packet, SendFlags::empty()).unwrap();
        let mut answer = [0; 1000];
        let (len, _) = net::recv(&socket, &mut answer, RecvFlags::empty()).unwrap();
        String::from_utf8_lossy(&answer[..len]).into_owned()
    };
    assert!(send(b"ZL\x63\0whatever").contains("protocol version 99"));
    assert_fails(camera.wait_for_subscribers(1, LONG), &["protocol version 99"]);
    assert!(send(b"GET / HTTP/1.1").contains("not zerolane's"));
}

fn a_descriptor_that_points_outside_is_refused() {
    // Entries start at word 48, and their notes 32 entries later. (word, value) for each message:
    const DAMAGE: [(usize, u64); 5] = [
        (48 + 6, 1 | 60_000 << 32), // a slot past the slab
        (48 + 8 + 6, 77),           // an unknown slab
        (48 + 16 + 1, 1 << 31),     // a ticket past the release words
        (304 + 3 * 256, 1 << 30),   // a length that is not the message's
        (304 + 4 * 256 + 1, 9999),  // more metadata than there is room for
    ];
    let (mut rig, mut frames) = (Rig::new(), subscriber(""));
    let camera = Peer::ready(|| {
        let (rig, camera) = (Rig::new(), publisher_for(1, ""));
        for number in 0..6 {
            let mut loan = rig.loan(&camera, number);
            loan.set_frame_id(&number.to_string()).unwrap();
            loan.publish().unwrap();
        }
        DAMAGE.iter().for_each(|&(word, value)| channel()[word].store(value, Ordering::SeqCst));
        println!("ready");
        await_parent();
    });
    for _ in DAMAGE {
        assert!(matches!(frames.recv_timeout(LONG), Err(Error::Corrupt(_))));
    }
    rig.expect(&mut frames, [5]);
    assert_eq!(frames.stats().unwrap().lost, 5);
    camera.join();
}

fn a_shape_that_points_outside_is_refused() {
    /// A tensor's bytes, with a payload length of the sender's choosing.
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(transparent)]
    struct Forged([i64; size_of::<Tensor>() / 8]);

    impl Container for Forged {
        const NAME: &str = "Tensor";

        fn payload_len(&self) -> zerolane::Result<usize> {
            Ok(64)
        }
    }

    let honest = Tensor::new(&[4, 4], DType::F32).unwrap();
    let (mut tensors, forger) = (Subscriber::<Tensor>::new("test").unwrap(), Publisher::new("test").unwrap());
    // Words: dtype and rank, offset, 8 sizes, 8 strides.
    for (word, value) in
        [(0, 99), (0, 9 << 32), (1, 1), (1, -1), (2, 5), (2, i64::MAX), (10, 5), (10, -4), (11, i64::MIN)]
    {
        let mut forged: Forged = bytemuck::pod_read_unaligned(honest.encode()[0]);
        forged.0[word] = value;
        forger.loan(forged).unwrap().publish().unwrap();
        assert!(matches!(tensors.try_recv(), Err(Error::Corrupt(_))), "word {word} = {value}");
    }
    forger.loan(bytemuck::pod_read_unaligned(honest.encode()[0])).unwrap().publish().unwrap();
    assert_eq!(*next(&mut tensors), honest);
}

fn scribble(rounds: usize) {
    let (words, mut random) = (channel(), fastrand::Rng::with_seed(23));
    for _ in 0..rounds {
        let value = random.u64(..) >> random.u32(0..64);
        words[random.usize(..words.len()) >> random.u32(0..6)].store(value, Ordering::Relaxed);
    }
}

fn a_reader_that_writes_garbage_harms_nobody_else() {
    let witness = Peer::start(|| Rig::sized(4096).expect(&mut subscriber(""), 0..20_000));
    let vandals = ["", "qos=sensor"].map(|options| {
        let mut vandal = Peer::start(|| {
            let _frames = subscriber(&hear::<String>());
            eventually(|| !mappings("zerolane-channel").is_empty());
            await_parent();
            scribble(100_000);
            await_parent();
        });
        vandal.say(options);
        vandal
    });
    let (rig, camera) = (Rig::sized(4096), publisher_for(3, ""));
    let _vandals = vandals.map(|mut vandal| (vandal.say("go"), vandal));
    (0..20_000).for_each(|number| rig.send(&camera, number));
    witness.join();
    assert!(camera.stats().unwrap().pool_bytes < 1 << 20);
    eventually(|| {
        rig.send(&camera, 0);
        camera.take_peer_error().is_some_and(|error| error.to_string().contains("was cut off"))
    });
}

fn a_publisher_that_writes_garbage_crashes_no_reader() {
    let mut frames = subscriber("qos=sensor&depth=8");
    let vandal = Peer::start(|| {
        let (camera, mut random) = (publisher_for(1, ""), fastrand::Rng::with_seed(5));
        camera.loan(RawData::new(100)).unwrap().publish().unwrap();
        let words = channel();
        for _ in 0..2_000_000 {
            // Entries that look new, with small and large numbers in every field.
            let head = words[0].load(Ordering::Relaxed);
            let entry = &words[48 + head as usize % 32 * 8..][..8];
            entry[random.usize(1..8)].store(random.u64(..) >> random.u32(0..64), Ordering::Relaxed);
            entry[6].store(
                if random.bool() { 1 | random.u64(0..300) << 32 } else { random.u64(..) },
                Ordering::Relaxed,
            );
            words[304 + random.usize(..32 * 56)].store(random.u64(0..3) * 100, Ordering::Relaxed);
            entry[0].store(head + 1, Ordering::Release);
        }
        println!("done");
    });
    frames.wait_for_publishers(1, LONG).unwrap();
    let mut refused = 0;
    while frames.stats().unwrap().publishers > 0 {
        match frames.try_recv() {
            Ok(sample) => drop(sample.map(|sample| sample.to_vec().unwrap())),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 0);
    vandal.join();
}

fn a_reader_cannot_make_payloads_writable() {
    let reader = Peer::ready(|| {
        let mut frames = subscriber("");
        println!("ready");
        let _frame = next(&mut frames);
        for (range, permissions) in
            [mappings("zerolane-slab").remove(0), mappings("zerolane-board").remove(0)]
        {
            assert_eq!(permissions, "r--s");
            // SAFETY: if this succeeded, nothing would be written.
            let status =
                unsafe { libc::mprotect(range.start as _, range.len(), libc::PROT_READ | libc::PROT_WRITE) };
            assert_eq!(status, -1);
        }
    });
    let camera = publisher("");
    Rig::host().send(&camera, 0);
    reader.join();
}

fn no_memory_is_an_error_that_passes() {
    let (mut rig, mut frames, camera) = (Rig::new(), subscriber(""), publisher(""));
    rig.send(&camera, 0);
    let refused = camera.loan_on(&rig.stream, RawData::new(1 << 40)).unwrap_err().to_string();
    assert!(refused.starts_with("out of memory") || refused.contains("OUT_OF_MEMORY"), "{refused}");
    assert_fails(camera.loan_on(&rig.stream, RawData::new(usize::MAX)), &["too large"]);
    rig.send(&camera, 1);
    rig.expect(&mut frames, 0..2);
}

/// Has the reader fail to open a new slab while `resource` is at `limit`.
fn survives_a_shortage(resource: Resource, limit: impl Fn() -> u64, error: &[&str]) {
    let (mut rig, mut frames) = (Rig::sized(64 << 20), subscriber(""));
    let mut camera = Peer::ready(|| {
        let (rig, camera) = (Rig::sized(64 << 20), publisher_for(1, ""));
        println!("ready");
        await_parent();
        rig.send(&camera, 0);
        println!("sent");
        await_parent();
    });
    frames.wait_for_publishers(1, LONG).unwrap();
    let before = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(limit()), ..before }).unwrap();
    camera.say("go");
    camera.expect("sent");
    let failure = frames.try_recv().map(drop).err().or_else(|| frames.take_peer_error());
    setrlimit(resource, before).unwrap();
    assert_fails(failure.map_or(Ok(()), Err), error);
    rig.expect(&mut frames, [0]);
    camera.join();
}

fn no_descriptors_is_an_error_that_loses_nothing() {
    survives_a_shortage(Resource::Nofile, || 3, &["limit of 3 open files", "ulimit -n"]);
}

fn no_address_space_is_an_error_that_loses_nothing() {
    let in_use = || mappings("").iter().map(|(range, _)| range.len() as u64).sum::<u64>();
    survives_a_shortage(Resource::As, || in_use() + (16 << 20), &["cannot map"]);
}

fn no_driver_is_an_error() {
    assert!(matches!(Stream::new(0), Err(Error::NoGpu(_))));
    assert!(matches!(Subscriber::<RawData>::new("test?device=cuda"), Err(Error::NoGpu(_))));
    let mut loan = publisher("").loan_on(&Stream::new(0).ok(), RawData::new(1)).unwrap();
    assert_fails(loan.device_mut(), &["the loan is on cpu", "loan_on"]);
}

fn a_long_directory_works_and_a_bad_one_is_named() {
    let exchange = || {
        let (mut rig, mut frames) = (Rig::host(), subscriber(""));
        rig.send(&publisher(""), 0);
        rig.expect(&mut frames, [0]);
    };
    Peer::from(role_command(&[], exchange).env("ZEROLANE_DIR", "long name ".repeat(20))).join();
    std::fs::write("file", "").unwrap();
    let refused = || assert_fails(Publisher::<RawData>::new("test"), &["\"file/run\"", "ZEROLANE_DIR"]);
    Peer::from(role_command(&[], refused).env("ZEROLANE_DIR", "file/run")).join();
}

fn another_user_connects_only_where_that_is_meant() {
    const GROUP: u32 = 60_001;
    let count_publishers = || {
        rustix::thread::set_thread_groups(&[Gid::from_raw(GROUP)]).unwrap();
        rustix::thread::set_thread_uid(Uid::from_raw(60_000)).unwrap();
        match Subscriber::<RawData>::new("test") {
            Ok(mut frames) => println!("{}", frames.recv_timeout(Duration::from_millis(200)).is_ok()),
            Err(error) => println!("{error}"),
        }
    };
    std::fs::set_permissions(".", PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::create_dir("run").unwrap();
    std::os::unix::fs::chown("run", None, Some(GROUP)).unwrap();
    for (mode, outcome) in [(0o700, "Permission denied"), (0o1777, "false"), (0o2770, "true")] {
        std::fs::set_permissions("run", PermissionsExt::from_mode(mode)).unwrap();
        let camera = publisher("qos=latched");
        Rig::host().send(&camera, 0);
        let line = Peer::start(count_publishers).line();
        assert!(line.contains(outcome), "mode {mode:o} gave {line}");
    }
}

fn a_root_container_and_a_user_share_a_directory_on_purpose() {
    const USER: u32 = 60_000;
    /// The driver is loaded first, since the fake lies where only root can read.
    fn become_user(id: u32) -> Rig {
        let rig = Rig::new();
        // SAFETY: they take no pointers but a null one with a length of 0. Unlike rustix's, they reach all threads.
        let outcomes = unsafe { [libc::setgroups(0, std::ptr::null()), libc::setgid(id), libc::setuid(id)] };
        assert_eq!(outcomes, [0; 3]);
        rig
    }
    fn there_and_back(mut rig: Rig, ours: &str, theirs: &str) {
        let (camera, mut frames) =
            (zerolane::Publisher::new(ours).unwrap(), Subscriber::new(theirs).unwrap());
        camera.wait_for_subscribers(1, LONG).unwrap();
        (0..3).for_each(|number| rig.send(&camera, number));
        rig.expect(&mut frames, 0..3);
        println!("copies {}", frames.stats().unwrap().copies);
        await_parent();
    }
    std::fs::set_permissions(".", PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::create_dir("run").unwrap();
    std::os::unix::fs::chown("run", Some(USER), Some(USER)).unwrap();
    std::fs::set_permissions("run", PermissionsExt::from_mode(0o700)).unwrap();
    let container = |role| Peer::from(&mut role_command(&["unshare", "-npif", "--kill-child"], role));
    container(|| assert_fails(Subscriber::<RawData>::new("test"), &["belongs to user 60000", "chmod 2770"]))
        .join();

    std::fs::set_permissions("run", PermissionsExt::from_mode(0o2770)).unwrap();
    // The fake's ipc goes through /proc, which one user cannot read of another.
    let mut root = container(|| there_and_back(Rig::new(), "out?share=pinned", "in"));
    let mut user = Peer::start(|| there_and_back(become_user(USER), "in?share=pinned", "out"));
    root.expect("copies 0");
    user.expect("copies 0");
    Peer::start(|| {
        become_user(USER + 1);
        assert_fails(Subscriber::<RawData>::new("out"), &["Permission denied"]);
    })
    .join();
    root.join();
    user.join();
}
