//! Device memory, its three ways of sharing, and copies.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use crate::context::{Context, Profile, current, current_outside_capture, machine};
use crate::stream::Stream;
use crate::*;

const GRANULE: usize = 2 << 20;
pub const CAPACITY: usize = 8 << 30;
const READ: u32 = 1;
const READ_WRITE: u32 = 3;

/// An mmap of ours.
struct Map(usize, usize);

impl Map {
    /// Without a file, it is address space that faults when it is touched.
    fn new(len: usize, file: Option<&File>) -> Status<Self> {
        let (protection, flags, fd) = match file {
            Some(file) => (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1),
        };
        // SAFETY: the kernel picks the address.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, protection, flags, fd, 0) };
        require(start != libc::MAP_FAILED, OUT_OF_MEMORY).map(|()| Self(start as usize, len))
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and each `Span` into it keeps its region alive.
        unsafe { libc::munmap(self.0 as *mut _, self.1) };
    }
}

enum Origin {
    Allocated(File),
    Opened { inode: u64, opens: AtomicU32 },
    Mapped,
    Registered,
}

/// A range of device addresses, and where its bytes really are.
struct Region {
    address: u64,
    len: usize,
    bytes: usize,
    /// `None` for host memory, which every GPU reaches.
    gpu: Option<u8>,
    access: AtomicU32,
    origin: Origin,
    _maps: Vec<Map>,
}

static REGIONS: Mutex<BTreeMap<u64, Arc<Region>>> = Mutex::new(BTreeMap::new());

/// Bytes that the GPU may touch.
pub struct Span {
    pub start: *mut u8,
    _region: Arc<Region>,
}

fn region_at(address: u64) -> Option<Arc<Region>> {
    let regions = REGIONS.lock().unwrap();
    let (_, region) = regions.range(..=address).next_back()?;
    (address - region.address < region.len as u64).then(|| region.clone())
}

fn find(matches: impl Fn(&Region) -> bool) -> Option<Arc<Region>> {
    REGIONS.lock().unwrap().values().find(|region| matches(region)).cloned()
}

fn registered(host: usize) -> Option<Arc<Region>> {
    find(|region| {
        matches!(region.origin, Origin::Registered)
            && (region.bytes..region.bytes + region.len).contains(&host)
    })
}

fn remove(address: u64, expected: fn(&Origin) -> bool) -> Status<Arc<Region>> {
    let mut regions = REGIONS.lock().unwrap();
    require(regions.get(&address).is_some_and(|region| expected(&region.origin)), INVALID_VALUE)?;
    regions.remove(&address).ok_or(INVALID_VALUE)
}

/// Checks an access as the GPU's MMU would.
pub fn reach(context: &Context, address: u64, len: u64, write: bool) -> Status<Span> {
    let region = region_at(address).ok_or(ILLEGAL_ADDRESS)?;
    let allowed = region.access.load(Ordering::SeqCst) >= if write { READ_WRITE } else { READ };
    let offset = address - region.address;
    require(
        allowed && offset + len <= region.len as u64 && region.gpu.is_none_or(|gpu| gpu == context.gpu),
        ILLEGAL_ADDRESS,
    )?;
    Ok(Span { start: (region.bytes + offset as usize) as *mut u8, _region: region })
}

/// Where the CPU finds device memory, for as long as that is mapped.
pub fn host_alias(address: u64, len: usize) -> Option<*mut std::ffi::c_void> {
    let region =
        region_at(address).filter(|region| address - region.address + len as u64 <= region.len as u64)?;
    Some((region.bytes + (address - region.address) as usize) as _)
}

/// Makes `file` reachable at `at`, or else at new addresses.
fn map(file: &File, at: Option<u64>, gpu: u8, access: u32, origin: Origin) -> Status<u64> {
    count_setup();
    let len = file.metadata().or(Err(INVALID_VALUE))?.len() as usize;
    let mut maps = vec![Map::new(len, Some(file))?];
    if at.is_none() {
        maps.push(Map::new(len, None)?);
    }
    let (address, bytes) = (at.unwrap_or_else(|| maps[1].0 as u64), maps[0].0);
    let region = Region { address, len, bytes, gpu: Some(gpu), access: access.into(), origin, _maps: maps };
    REGIONS.lock().unwrap().insert(address, Arc::new(region));
    Ok(address)
}

/// Its permission bits say which GPU it is on.
fn new_memory(len: usize, gpu: u8) -> Status<File> {
    require(len > 0, INVALID_VALUE)?;
    require(len <= CAPACITY, OUT_OF_MEMORY)?;
    // SAFETY: the name is a C string, and the descriptor is new.
    let file = unsafe {
        let fd = libc::memfd_create(c"fake-cuda".as_ptr(), libc::MFD_CLOEXEC);
        require(fd >= 0 && libc::fchmod(fd, 0o660 | u32::from(gpu)) == 0, OUT_OF_MEMORY)?;
        File::from_raw_fd(fd)
    };
    file.set_len(len as u64).or(Err(OUT_OF_MEMORY)).map(|()| file)
}

fn gpu_of(file: &File) -> Status<u8> {
    file.metadata().map(|metadata| metadata.mode() as u8 & 1).or(Err(INVALID_VALUE))
}

fn is_writable(host: usize) -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().lines().any(|line| {
        let (range, rest) = line.split_once(' ').unwrap();
        let (start, end) = range.split_once('-').unwrap();
        let number = |text| usize::from_str_radix(text, 16).unwrap();
        (number(start)..number(end)).contains(&host) && rest.starts_with("rw")
    })
}

#[repr(C)]
pub struct IpcHandle {
    /// The exporter's PID as it sees it, and as /proc does.
    pid: u64,
    proc_pid: u64,
    fd: u64,
    inode: u64,
    unused: [u64; 4],
}

api! {
    fn cuMemAlloc_v2(address: *mut u64, len: usize) {
        let gpu = current_outside_capture()?.gpu;
        let file = new_memory(len, gpu)?;
        *address = map(&file, None, gpu, READ_WRITE, Origin::Allocated(file.try_clone().or(Err(OUT_OF_MEMORY))?))?;
    }
    fn cuMemFree_v2(address: u64) {
        current_outside_capture()?.drain()?;
        let region = remove(address, |origin| matches!(origin, Origin::Allocated(_)))?;
        // A reader that still has it open sees what it deserves.
        libc::madvise(region.bytes as *mut _, region.len, libc::MADV_REMOVE);
    }
    fn cuMemGetAddressRange_v2(start: *mut u64, len: *mut usize, address: u64) {
        let region = region_at(address).ok_or(NOT_FOUND)?;
        (*start, *len) = (region.address, region.len);
    }
    fn cuIpcGetMemHandle(handle: *mut IpcHandle, address: u64) {
        current()?;
        require(machine()?.profile != Profile::JetPack5, NOT_SUPPORTED)?;
        let region = region_at(address).ok_or(INVALID_VALUE)?;
        let Origin::Allocated(file) = &region.origin else { return Err(INVALID_VALUE) };
        assert!(region.len.is_multiple_of(GRANULE), "the real driver would share this allocation's neighbours too");
        let proc_pid = fs::read_link("/proc/self").unwrap().to_string_lossy().parse().unwrap();
        let (pid, fd, inode) = (std::process::id().into(), file.as_raw_fd() as u64, file.metadata().unwrap().ino());
        handle.write_unaligned(IpcHandle { pid, proc_pid, fd, inode, unused: [0; 4] });
    }
    fn cuIpcOpenMemHandle_v2(address: *mut u64, handle: IpcHandle, _flags: u32) {
        let gpu = current()?.gpu;
        require(machine()?.profile == Profile::Discrete, INVALID_VALUE)?;
        require(handle.pid != u64::from(std::process::id()), INVALID_CONTEXT)?;
        let _one_at_a_time = IPC.lock().unwrap();
        let known = find(|region| match &region.origin {
            Origin::Opened { inode, opens } if *inode == handle.inode => opens.fetch_add(1, Ordering::SeqCst) > 0,
            _ => false,
        });
        *address = match known {
            Some(region) => region.address,
            None => {
                let path = format!("/proc/{}/fd/{}", handle.proc_pid, handle.fd);
                require(fs::metadata(&path).is_ok_and(|metadata| metadata.ino() == handle.inode), INVALID_HANDLE)?;
                let file = OpenOptions::new().read(true).write(true).open(path).or(Err(INVALID_HANDLE))?;
                require(gpu_of(&file)? == gpu, INVALID_DEVICE)?;
                map(&file, None, gpu, READ_WRITE, Origin::Opened { inode: handle.inode, opens: 1.into() })?
            }
        };
    }
    fn cuIpcCloseMemHandle(address: u64) {
        current()?.drain()?;
        let _one_at_a_time = IPC.lock().unwrap();
        let region = region_at(address).ok_or(INVALID_VALUE)?;
        let Origin::Opened { opens, .. } = &region.origin else { return Err(INVALID_VALUE) };
        if opens.fetch_sub(1, Ordering::SeqCst) == 1 {
            remove(address, |_| true)?;
        }
    }

    fn cuMemGetAllocationGranularity(granule: *mut usize, _properties: usize, _option: u32) { *granule = GRANULE; }
    fn cuMemCreate(handle: *mut *mut File, len: usize, properties: &[u32; 8], _flags: u64) {
        require(machine()?.profile != Profile::JetPack5, NOT_SUPPORTED)?;
        let context = current()?;
        // Pinned, exportable as a descriptor, on the current device.
        require(properties[..4] == [1, 1, 1, context.ordinal as u32] && len.is_multiple_of(GRANULE), INVALID_VALUE)?;
        *handle = Box::into_raw(Box::new(new_memory(len, context.gpu)?));
    }
    fn cuMemRelease(handle: *mut File) { drop(Box::from_raw(handle)); }
    fn cuMemExportToShareableHandle(fd: *mut i32, handle: &File, kind: u32, _flags: u64) {
        require(kind == 1, INVALID_VALUE)?;
        *fd = handle.try_clone().or(Err(OUT_OF_MEMORY))?.into_raw_fd();
    }
    fn cuMemImportFromShareableHandle(handle: *mut *mut File, fd: usize, kind: u32) {
        require(kind == 1 && machine()?.profile != Profile::JetPack5, NOT_SUPPORTED)?;
        let file = BorrowedFd::borrow_raw(fd as i32).try_clone_to_owned().or(Err(INVALID_VALUE))?;
        *handle = Box::into_raw(Box::new(file.into()));
    }
    fn cuMemAddressReserve(address: *mut u64, len: usize, _alignment: usize, _hint: u64, _flags: u64) {
        require(len.is_multiple_of(GRANULE), INVALID_VALUE)?;
        *address = std::mem::ManuallyDrop::new(Map::new(len, None)?).0 as u64;
    }
    fn cuMemAddressFree(address: u64, len: usize) {
        require(region_at(address).is_none(), INVALID_VALUE)?;
        drop(Map(address as usize, len));
    }
    fn cuMemMap(address: u64, len: usize, offset: usize, handle: &File, _flags: u64) {
        require(offset == 0 && handle.metadata().is_ok_and(|metadata| metadata.len() == len as u64), INVALID_VALUE)?;
        map(handle, Some(address), gpu_of(handle)?, 0, Origin::Mapped)?;
    }
    fn cuMemUnmap(address: u64, _len: usize) { remove(address, |origin| matches!(origin, Origin::Mapped))?; }
    fn cuMemSetAccess(address: u64, _len: usize, access: &[u32; 3], _count: usize) {
        let (region, context) = (region_at(address).ok_or(INVALID_VALUE)?, current()?);
        require(access[..2] == [1, context.ordinal as u32] && region.gpu == Some(context.gpu), INVALID_DEVICE)?;
        region.access.store(access[2], Ordering::SeqCst);
    }

    fn cuMemHostRegister_v2(host: usize, len: usize, flags: u32) {
        count_setup();
        current_outside_capture()?;
        let (profile, read_only) = (machine()?.profile, flags & 8 != 0);
        require(std::env::var_os("FAKE_CUDA_PINS_NOTHING").is_none(), INVALID_VALUE)?;
        require(!read_only || profile != Profile::JetPack5, NOT_SUPPORTED)?;
        require(read_only || is_writable(host), INVALID_VALUE)?;
        require(registered(host).is_none(), ALREADY_REGISTERED)?;
        // On Jetson the GPU sees it at another address.
        let maps: Vec<_> = (profile != Profile::Discrete).then(|| Map::new(len, None)).transpose()?.into_iter().collect();
        let address = maps.first().map_or(host, |map| map.0) as u64;
        let access = if read_only { READ } else { READ_WRITE }.into();
        let region = Region { address, len, bytes: host, gpu: None, access, origin: Origin::Registered, _maps: maps };
        REGIONS.lock().unwrap().insert(address, Arc::new(region));
    }
    fn cuMemHostUnregister(host: usize) {
        current_outside_capture()?.drain()?;
        remove(registered(host).ok_or(NOT_REGISTERED)?.address, |_| true)?;
    }
    fn cuMemHostGetDevicePointer_v2(address: *mut u64, host: usize, _flags: u32) {
        current()?;
        let region = registered(host).ok_or(INVALID_VALUE)?;
        *address = region.address + (host - region.bytes) as u64;
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: usize, len: usize, stream: usize) {
        HOST_BYTES.fetch_add(len as u64, Ordering::Relaxed);
        match registered(from) {
            Some(region) => copy(to, region.address + (from - region.bytes) as u64, len, stream)?,
            None => {
                // Pageable memory is staged before the call returns.
                let (staged, stream) = (std::slice::from_raw_parts(from as *const u8, len).to_vec(), Stream::find(stream)?);
                let context = stream.context;
                reach(context, to, len as u64, true).or(Err(INVALID_VALUE))?;
                stream.submit(move || reach(context, to, len as u64, true).map(|to| to.start.copy_from(staged.as_ptr(), len)))?;
            }
        }
    }
    fn cuMemcpyDtoHAsync_v2(to: usize, from: u64, len: usize, stream: usize) {
        HOST_BYTES.fetch_add(len as u64, Ordering::Relaxed);
        match registered(to) {
            Some(region) => copy(region.address + (to - region.bytes) as u64, from, len, stream)?,
            None => {
                // A copy to pageable memory has ended when the call returns.
                let stream = Stream::find(stream)?;
                stream.synchronize()?;
                reach(stream.context, from, len as u64, false).or(Err(INVALID_VALUE))?.start.copy_to(to as *mut u8, len);
            }
        }
    }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: usize) { copy(to, from, len, stream)?; }
}

static IPC: Mutex<()> = Mutex::new(());

fn copy(to: u64, from: u64, len: usize, stream: usize) -> Status {
    let stream = Stream::find(stream)?;
    let context = stream.context;
    let spans = move || Ok((reach(context, to, len as u64, true)?, reach(context, from, len as u64, false)?));
    spans().map_err(|_: u32| INVALID_VALUE)?;
    // SAFETY: `reach` has checked both ranges.
    stream.submit(move || spans().map(|(to, from)| unsafe { to.start.copy_from(from.start, len) }))
}
