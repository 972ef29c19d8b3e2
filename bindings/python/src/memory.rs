//! What arrays point into. Each array holds an `Arc` of it, so it lives as long as the last of them.

use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use zerolane::{AnyMessage, DeviceView, Loan, Location, Publisher, RawData, Sample, SlotGuard, Stream};

use crate::blocking::copying;
use crate::cell::GilCell;
use crate::errors::{ClosedError, Error, OrRaise};
use crate::stream::{UserStream, fenced, fenced_for};

pub struct Memory {
    pub kind: Kind,
    pub location: Location,
    /// After `kind`, which is therefore dropped, and fenced, first.
    pub stream: Option<UserStream>,
}

#[allow(clippy::large_enum_variant, reason = "a box would be one more allocation for each message")]
pub enum Kind {
    Received(Sample<AnyMessage>),
    /// A loan, or a private copy on a GPU.
    Lent(GilCell<Lent>),
    /// A private copy on the host. Its address is taken once, since Python writes through it.
    Owned {
        address: usize,
        _words: Vec<u64>,
    },
    /// The payload within a byte form.
    Viewed {
        address: usize,
        _bytes: crate::stream::Owner,
    },
}

/// A loan until it is published. It is boxed, since it is large and would be moved many times.
pub type Unsent = Box<Option<Loan<AnyMessage>>>;

pub struct Lent {
    /// `None` once it is published, and while that is tried.
    pub loan: Unsent,
    pub guard: Option<SlotGuard>,
    /// Whether new arrays may be made of it.
    pub open: bool,
}

impl Lent {
    pub fn open_loan(&mut self) -> PyResult<&mut Loan<AnyMessage>> {
        (*self.loan).as_mut().filter(|_| self.open).ok_or_else(|| ClosedError::new_err("the loan has ended"))
    }
}

/// Loans that are never published are device memory that is freed behind a fence.
fn private_pool() -> PyResult<&'static Publisher<AnyMessage>> {
    static POOL: OnceLock<zerolane::Result<Publisher<AnyMessage>>> = OnceLock::new();
    let pool = POOL.get_or_init(|| Publisher::with_type("intra://zerolane/python/copies", "RawData"));
    pool.as_ref().map_err(|error| Error::new_err(error.to_string()))
}

impl Memory {
    #[inline(always)]
    pub fn lent(loan: Unsent, location: Location, stream: Option<UserStream>) -> Arc<Self> {
        Arc::new(Self {
            kind: Kind::Lent(GilCell::new(Lent { loan, guard: None, open: true })),
            location,
            stream,
        })
    }

    /// A private host buffer of `len` bytes, which `fill` writes.
    pub fn owned(len: usize, fill: impl FnOnce(&mut [u8]) -> PyResult<()>) -> PyResult<Arc<Self>> {
        let mut words = bytemuck::allocation::try_zeroed_vec::<u64>(len.div_ceil(8).max(1))
            .map_err(|()| Error::new_err(format!("out of memory for a copy of {len} bytes")))?;
        fill(&mut bytemuck::cast_slice_mut(&mut words)[..len])?;
        let kind = Kind::Owned { address: words.as_mut_ptr() as usize, _words: words };
        Ok(Arc::new(Self { kind, location: Location::Host, stream: None }))
    }

    pub fn is_writable(&self) -> bool {
        !matches!(self.kind, Kind::Received(_) | Kind::Viewed { .. })
    }

    /// Where the payload starts. On a GPU, the slot is then fenced behind the work of `consumer`'s stream.
    #[inline]
    pub fn address(&self, py: Python<'_>, consumer: Option<usize>) -> PyResult<u64> {
        let stream = match self.location {
            Location::Host => None,
            Location::Cuda(ordinal) => Some(fenced_for(self.stream.as_ref(), consumer, ordinal)?),
        };
        self.address_on(py, stream.as_ref())
    }

    #[inline]
    pub fn address_on(&self, py: Python<'_>, stream: Option<&Stream>) -> PyResult<u64> {
        match (&self.kind, stream) {
            (Kind::Owned { address, .. } | Kind::Viewed { address, .. }, _) => Ok(*address as u64),
            (Kind::Received(sample), None) => sample.bytes().map(|bytes| bytes.as_ptr() as u64).or_raise(),
            (Kind::Received(sample), Some(stream)) => sample.device(stream).map(|view| view.ptr()).or_raise(),
            (Kind::Lent(lent), None) => {
                lent.borrow(py).open_loan()?.bytes_mut().map(|bytes| bytes.as_ptr() as u64).or_raise()
            }
            (Kind::Lent(lent), Some(stream)) => {
                lent.borrow(py).open_loan()?.device_mut_on(stream).map(|view| view.ptr()).or_raise()
            }
        }
    }

    /// Makes a DLPack consumer's stream wait for the work that was queued on the named stream so far.
    pub fn order_before(&self, py: Python<'_>, consumer: Option<usize>) -> PyResult<()> {
        let (Some(named), Some(consumer), Location::Cuda(ordinal)) = (&self.stream, consumer, self.location)
        else {
            return Ok(());
        };
        // SAFETY: a consumer's stream is valid during its call.
        let (ours, theirs) =
            (fenced(Some(named), ordinal)?, unsafe { Stream::from_raw(ordinal, consumer as _) }.or_raise()?);
        if consumer == named.raw { Ok(()) } else { py.detach(|| theirs.follow(&ours)).or_raise() }
    }

    /// Calls `read` with the first `len` bytes of a host payload.
    pub fn read<T: Send>(
        &self,
        py: Python<'_>,
        len: usize,
        read: impl FnOnce(&[u8]) -> T + Send,
    ) -> PyResult<T> {
        // SAFETY: the caller's layout lies within the payload, which `self` keeps mapped.
        let bytes = unsafe { std::slice::from_raw_parts(self.address_on(py, None)? as *const u8, len) };
        Ok(copying(py, len, || read(bytes)))
    }

    /// A private copy on the host of a device payload, or at least of its first `len` bytes.
    pub fn download(&self, py: Python<'_>, len: usize) -> PyResult<Arc<Self>> {
        if let Kind::Received(sample) = &self.kind {
            return Self::owned(sample.len(), |bytes| py.detach(|| sample.read_into(bytes)).or_raise());
        }
        let view = self.view(py, len)?;
        Self::owned(len, |bytes| py.detach(|| view.read_into(bytes)).or_raise())
    }

    /// A private copy, on the same GPU, of the first `len` bytes of a device payload.
    pub fn duplicate(&self, py: Python<'_>, len: usize) -> PyResult<Arc<Self>> {
        let (copies, view) = (private_pool()?, self.view(py, len)?);
        let loan = py.detach(|| copies.loan_from(RawData::new(len).into(), view)).or_raise()?;
        Ok(Self::lent(Box::new(Some(loan)), self.location, self.stream.clone()))
    }

    /// A private buffer of `len` bytes on a GPU.
    pub fn on_device(
        py: Python<'_>,
        ordinal: usize,
        named: Option<UserStream>,
        len: usize,
    ) -> PyResult<Arc<Self>> {
        let (pool, stream) = (private_pool()?, fenced(named.as_ref(), ordinal)?);
        let loan = py.detach(|| pool.loan_on(&stream, RawData::new(len).into())).or_raise()?;
        Ok(Self::lent(Box::new(Some(loan)), Location::Cuda(ordinal), named))
    }

    fn view(&self, py: Python<'_>, len: usize) -> PyResult<DeviceView<'_>> {
        let Location::Cuda(ordinal) = self.location else {
            return Err(Error::new_err("the payload is on the host"));
        };
        let stream = fenced(self.stream.as_ref(), ordinal)?;
        // SAFETY: the caller's layout lies within the payload, whose slot is now fenced behind this stream.
        unsafe { DeviceView::from_raw(self.address_on(py, Some(&stream))?, len, &stream) }.or_raise()
    }
}
