//! The directory in which endpoints leave their sockets, and who may use it.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::notice::MAX_PACKET;
use crate::error::{Error, Result};
use crate::os::fork::{PerProcess, PrivateFd};
use crate::os::socket::Socket;

const SUFFIX: &str = ".zl";
/// A socket that is bound but may not listen yet, which looks the same as a dead one.
const UNBORN_SUFFIX: &str = ".zl-new";

/// Where the owner of a socket says who it is, for peers and watchers that come while it is stopped.
fn card_of(socket: &Path) -> PathBuf {
    socket.with_extension("hello")
}

/// Removes a socket and its card.
pub(super) fn remove(socket: &Path) {
    let _ = fs::remove_file(card_of(socket));
    let _ = fs::remove_file(socket);
}

/// The card beside `socket`, up to the length of a packet.
pub(super) fn read_card(socket: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let (file, mut card) =
        (fs::File::from(rustix::fs::open(card_of(socket), flags, Mode::empty())?), Vec::new());
    file.take(MAX_PACKET as u64).read_to_end(&mut card).map(|_| card)
}

#[derive(Clone)]
pub(super) struct Directory {
    path: PathBuf,
    /// Whether its group is meant to connect, which the set-group-ID and group-write bits say.
    shared: bool,
}

impl Directory {
    /// `$ZEROLANE_DIR`, or else a private directory in `/dev/shm`. It is made if it is missing.
    pub fn open() -> Result<Self> {
        let uid = geteuid().as_raw();
        let chosen = std::env::var_os("ZEROLANE_DIR").filter(|path| !path.is_empty());
        let path = chosen.clone().map_or_else(|| format!("/dev/shm/zerolane-{uid}").into(), PathBuf::from);
        let fail =
            |cause: io::Error| Error::os(format!("use the directory {path:?} (set by ZEROLANE_DIR)"), cause);
        let absolute = std::path::absolute(&path).map_err(fail)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&absolute).map_err(fail)?;
        // Anyone can plant a name in /dev/shm, so there a link is not followed, and sharing is never assumed.
        let stat = if chosen.is_some() { rustix::fs::stat(&absolute) } else { rustix::fs::lstat(&absolute) };
        let stat = stat.map_err(|cause| fail(cause.into()))?;
        let shared = stat.st_mode & 0o2020 == 0o2020 && (chosen.is_some() || stat.st_uid == uid);
        if !shared && stat.st_uid != uid && stat.st_uid != 0 {
            let reason = format!(
                "it belongs to user {}; to share it with its group on purpose, run `chmod 2770` on it",
                stat.st_uid
            );
            return Err(fail(io::Error::new(ErrorKind::PermissionDenied, reason)));
        }
        let directory = Self { path: absolute, shared };
        static SWEPT: PerProcess<()> = PerProcess::new();
        SWEPT.get_or_try(|| directory.sweep())?;
        Ok(directory)
    }

    /// Removes what killed processes left behind.
    fn sweep(&self) -> Result<()> {
        for entry in self.entries()? {
            let name = entry.file_name();
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            let ours = name.as_encoded_bytes().ends_with(SUFFIX.as_bytes())
                || name.as_encoded_bytes().ends_with(UNBORN_SUFFIX.as_bytes())
                    && age() > Some(Duration::from_secs(60));
            if ours && self.at(&name, |path| Ok(Socket::is_dead(path))) == Ok(true) {
                remove(&entry.path());
            }
        }
        Ok(())
    }

    fn entries(&self) -> Result<impl Iterator<Item = fs::DirEntry>> {
        let entries = fs::read_dir(&self.path).map_err(|cause| self.error("list", cause))?;
        Ok(entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket())))
    }

    /// Listens under `name`, which is never used again. Returns the socket and its path.
    pub fn listen(&self, name: &str, card: &[u8]) -> Result<(Socket, PathBuf)> {
        let unborn = format!("{name}{UNBORN_SUFFIX}");
        let socket =
            self.at(unborn.as_ref(), Socket::listen).map_err(|cause| self.error("listen in", cause))?;
        let (unborn, path) = (self.path.join(unborn), self.path.join(format!("{name}{SUFFIX}")));
        let permissions = || Permissions::from_mode(if self.shared { 0o660 } else { 0o600 });
        let leave_card = || {
            let mut file = fs::File::create_new(card_of(&path))?;
            file.set_permissions(permissions()).and_then(|()| file.write_all(card))
        };
        leave_card()
            .and_then(|()| fs::set_permissions(&unborn, permissions()))
            .and_then(|()| fs::rename(&unborn, &path))
            .inspect_err(|_| remove(&unborn))
            .map_err(|cause| self.error("name a socket in", cause))?;
        Ok((socket, path))
    }

    /// The sockets whose names start with `prefix`.
    pub fn sockets(&self, prefix: &str) -> Result<Vec<PathBuf>> {
        let wanted = |name: &str| name.starts_with(prefix) && name.ends_with(SUFFIX);
        Ok(self
            .entries()?
            .filter(|entry| entry.file_name().to_str().is_some_and(wanted))
            .map(|entry| entry.path())
            .collect())
    }

    /// Connects to one of them, if it is alive and ours to talk to. A dead one is removed.
    pub fn connect(&self, path: &Path) -> Result<Option<Socket>> {
        match self.at(path.file_name().unwrap_or_default(), Socket::connect) {
            Ok(socket) => return Ok(self.admits(&socket).then_some(socket)),
            Err(Errno::NOENT) => {}
            Err(Errno::CONNREFUSED) => remove(path),
            Err(cause @ (Errno::ACCESS | Errno::AGAIN)) => {
                tracing::warn!("cannot connect to {path:?}: {cause}")
            }
            Err(cause) => return Err(self.error("connect to a peer in", cause)),
        }
        Ok(None)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_shared(&self) -> bool {
        self.shared
    }

    pub fn admits(&self, socket: &Socket) -> bool {
        let admitted = self.shared || socket.peer_uid() == Ok(geteuid());
        if !admitted {
            tracing::warn!(
                "refused another user's process; `chmod 2770 {:?}` shares the directory",
                self.path
            );
        }
        admitted
    }

    /// Calls `then` with a path to `name` that fits the 108 bytes of a socket address.
    fn at<T>(&self, name: &OsStr, then: impl FnOnce(&Path) -> Result<T, Errno>) -> Result<T, Errno> {
        let path = self.path.join(name);
        if path.as_os_str().len() < 108 {
            return then(&path);
        }
        let directory =
            PrivateFd::open(|| rustix::fs::open(&self.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()))?;
        then(&Path::new(&format!("/proc/self/fd/{}", directory.as_fd().as_raw_fd())).join(name))
    }

    fn error(&self, action: &str, cause: impl Into<io::Error>) -> Error {
        Error::os(format!("{action} {:?}", self.path), cause)
    }
}
