//! Packets, joined by `SEPARATOR`, for a live publisher in a directory of this process's own.
//!
//! Whatever they are, it answers only with notices, still reports to a watcher and serves its other subscriber,
//! and forgets the peer when that closes.
#![no_main]

use std::cell::RefCell;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::*;
use zerolane::{Publisher, RawData, Subscriber, fuzzing};

const SEPARATOR: u8 = 0xfe;
const LONG: Duration = Duration::from_secs(10);

struct Rig {
    publisher: Publisher<RawData>,
    witness: Subscriber<RawData>,
    address: SocketAddrUnix,
    bell: OwnedFd,
}

thread_local!(static RIG: RefCell<Rig> = RefCell::new(Rig::new()));

fn directory() -> PathBuf {
    std::env::temp_dir().join(format!("zerolane-fuzz-{}", std::process::id()))
}

fn init() {
    // SAFETY: no other thread has been started yet.
    unsafe { std::env::set_var("ZEROLANE_DIR", directory()) };
    let [hello, connected, leave, inquire] = fuzzing::conversation("a");
    let others =
        (0..32).map(|variant| [&hello, &[SEPARATOR][..], &hello[..4], &[variant], &[0; 32]].concat());
    // A refusal of 2,000 control characters, which the answer quotes.
    let long = [&hello[..4], &[0, 0xd0, 0x0f], &[1; 2000]].concat();
    zerolane_fuzz::seed!(others.chain([[hello.clone(), connected, leave].join(&SEPARATOR), inquire, long]));
}

libfuzzer_sys::fuzz_target!(init: init(), |input: &[u8]| RIG.with_borrow_mut(|rig| rig.check(input)));

impl Rig {
    fn new() -> Self {
        let publisher = Publisher::new("shm://a?qos=sensor").unwrap();
        let mut paths = std::fs::read_dir(directory()).unwrap().map(|entry| entry.unwrap().path());
        let address = SocketAddrUnix::new(paths.next().unwrap().with_extension("zl")).unwrap();
        let (witness, bell) =
            (Subscriber::new("shm://a").unwrap(), eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        Self { publisher, witness, address, bell }
    }

    /// Sends each packet with a bell, as a hello needs it.
    fn dial<'a>(&self, packets: impl IntoIterator<Item = &'a [u8]>) -> OwnedFd {
        let socket = socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        connect(&socket, &self.address).unwrap();
        set_socket_timeout(&socket, Timeout::Recv, Some(LONG)).unwrap();
        for packet in packets {
            let (mut space, fds) =
                ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [self.bell.as_fd()]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&fds));
            let sent = sendmsg(&socket, &[IoSlice::new(packet)], &mut control, SendFlags::NOSIGNAL);
            assert!(matches!(sent, Ok(_) | Err(Errno::PIPE | Errno::CONNRESET)), "{sent:?}");
        }
        socket
    }

    fn report(&self) -> String {
        let [.., inquire] = fuzzing::conversation("a");
        let [report] = answers(self.dial([&inquire[..]])).try_into().unwrap();
        report
    }

    fn check(&mut self, input: &[u8]) {
        let peer = self.dial(input.split(|&byte| byte == SEPARATOR).take(16));
        // By the time of this answer, the socket thread has mostly heard the peer too.
        assert!(self.report().starts_with("Report"));
        for number in 0..3 {
            self.publisher.publish_from(RawData::new(1), &[number]).unwrap();
            assert_eq!(self.witness.recv_timeout(LONG).unwrap().bytes().unwrap(), [number]);
        }
        assert!(self.report().starts_with("Report"));
        answers(peer);
        assert_eq!(self.publisher.stats().unwrap().subscribers, 1);
    }
}

/// Says no more, and reads notices until the publisher closes.
fn answers(socket: OwnedFd) -> Vec<String> {
    shutdown(&socket, Shutdown::Write).unwrap();
    let (mut notices, mut packet) = (Vec::new(), [0; fuzzing::MAX_PACKET]);
    loop {
        match recv(&socket, &mut packet, RecvFlags::empty()) {
            Ok((0, _)) => return notices,
            // A reset only says that some of ours were left unread.
            Err(Errno::INTR | Errno::CONNRESET) => {}
            received => notices.push(fuzzing::notice(&packet[..received.unwrap().0]).unwrap().0),
        }
    }
}
