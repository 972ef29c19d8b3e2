//! `Loan`: publishing, and what becomes of the arrays that still point into it.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use zerolane::{AnyMessage, Editor, Encoded, Message, PointCloud, Records, Resizable, View};

use crate::array::Array;
use crate::blocking::patiently;
use crate::cell::GilCell;
use crate::errors::{ClosedError, OrRaise, usage};
use crate::layout::Layout;
use crate::memory::{Kind, Lent, Memory};
use crate::publisher::Publisher;
use crate::records;
use crate::service::Call;

/// A slot of the publisher's pool, to be written in place. It is not cleared.
///
/// As a context manager, it is published on a clean exit and given back on an exception. Arrays that outlive
/// it stay valid, and keep its slot out of reuse.
#[pyclass(frozen, extends = Array, module = "zerolane")]
pub struct Loan {
    publisher: Py<Publisher>,
    /// The memory of a loan whose publish has failed, for another try.
    unsent: GilCell<Option<Arc<Memory>>>,
}

fn lent(memory: &Memory) -> &GilCell<Lent> {
    let Kind::Lent(lent) = &memory.kind else { unreachable!("a loan's memory is lent") };
    lent
}

/// Publishes within the publisher's `timeout`. On failure, `unsent` keeps the loan.
pub fn send(
    py: Python<'_>,
    publisher: &Publisher,
    unsent: &mut Option<zerolane::Loan<AnyMessage>>,
) -> PyResult<Option<Call>> {
    let ticket = patiently(py, publisher.inner.url().timeout(), |slice| publisher.route.send(unsent, slice))?;
    Ok(publisher.route.call(ticket))
}

pub fn edit_cloud(
    loan: &mut zerolane::Loan<AnyMessage>,
    edit: impl FnOnce(&mut Editor<'_, PointCloud>) -> zerolane::Result<()>,
) -> zerolane::Result<()> {
    let AnyMessage::PointCloud(cloud) = **loan else {
        return Err(zerolane::Error::Invalid("only a PointCloud has points".into()));
    };
    loan.edit()?.edit_as(cloud, edit)?
}

impl Loan {
    pub fn wrap<'py>(
        publisher: &Bound<'py, Publisher>,
        memory: Arc<Memory>,
        layout: Py<Layout>,
    ) -> PyResult<Bound<'py, Self>> {
        let loan = Self { publisher: publisher.clone().unbind(), unsent: GilCell::new(None) };
        Bound::new(
            publisher.py(),
            PyClassInitializer::from(Array::new(memory, layout, true)).add_subclass(loan),
        )
    }

    /// Ends writing, if that has not happened. Also says whether the user has ways to write that cannot be revoked.
    fn end(this: &Bound<'_, Self>) -> Option<(Arc<Memory>, bool)> {
        let mut state = this.as_super().get().state.borrow(this.py());
        let (memory, tracked) = (state.memory.take()?, state.tracked.replace(Default::default()));
        drop(state);
        let harmless = tracked
            .into_iter()
            .flatten()
            .map(|(_, array)| array.revoke(this.py()))
            .filter(|&kept| kept)
            .count();
        lent(&memory).borrow(this.py()).open = false;
        let writable = Arc::strong_count(&memory) > 1 + harmless;
        Some((memory, writable))
    }

    fn change(
        this: &Bound<'_, Self>,
        change: impl FnOnce(&mut zerolane::Loan<AnyMessage>) -> zerolane::Result<()>,
    ) -> PyResult<()> {
        let state = this.as_super().get().state.borrow(this.py());
        let message = {
            let mut lent = lent(state.memory()?).borrow(this.py());
            let loan = lent.open_loan()?;
            change(loan).or_raise()?;
            **loan
        };
        drop(state);
        let layout =
            Layout::typed(this.py(), message, Some(this.get().publisher.get().inner.message_type()))?;
        let mut state = this.as_super().get().state.borrow(this.py());
        if state.layout.get().tensor().ok() != layout.get().tensor().ok()
            || matches!(message, AnyMessage::PointCloud(_))
        {
            // An array of the old shape stays tracked, but is not handed out again.
            state.tracked.iter_mut().flatten().for_each(|(plane, _)| *plane = Some(usize::MAX));
        }
        let earlier = std::mem::replace(&mut state.layout, layout);
        drop((state, earlier));
        Ok(())
    }
}

#[pymethods]
impl Loan {
    /// Sends the message, behind the GPU work that has been queued so far, without waiting for that work.
    ///
    /// Raises BackpressureError if a reliable subscriber's queue stays full. Then nobody has got the message,
    /// and publish() can be called again.
    fn publish(this: &Bound<'_, Self>) -> PyResult<Option<Call>> {
        let (py, own) = (this.py(), this.get());
        let earlier = || Some((own.unsent.borrow(this.py()).take()?, true));
        let (memory, writable) =
            Self::end(this).or_else(earlier).ok_or_else(|| ClosedError::new_err("the loan has ended"))?;
        let outcome = (|| {
            let mut state = lent(&memory).borrow(py);
            if state.guard.is_none() && Arc::strong_count(&memory) > 1 {
                state.guard =
                    (*state.loan).as_mut().map(|loan| loan.seal(writable)).transpose().or_raise()?;
            }
            // The attempt that nearly always succeeds is made where the loan lies.
            let route = &own.publisher.get().route;
            match route.send(&mut state.loan, Duration::ZERO) {
                Err(error) if error.is_timeout() => {}
                outcome => return outcome.map(|ticket| route.call(ticket)).or_raise(),
            }
            let mut loan = state.loan.take();
            drop(state);
            send(py, own.publisher.get(), &mut loan).inspect_err(|_| *lent(&memory).borrow(py).loan = loan)
        })();
        outcome.inspect_err(|_| *own.unsent.borrow(py) = Some(memory))
    }

    /// Gives the slot back without publishing.
    fn discard(this: &Bound<'_, Self>) {
        let unsent = this.get().unsent.borrow(this.py()).take();
        drop((Self::end(this), unsent));
    }

    /// Cuts raw data or a compressed payload to the bytes that were written, or a cloud or a list to that many records.
    fn set_len(this: &Bound<'_, Self>, size: isize) -> PyResult<()> {
        let (_, message) = this.as_super().get().contents(this.py())?;
        let len = match message {
            AnyMessage::PointCloud(cloud) => cloud.count(),
            AnyMessage::ObjectArray(list) => list.count(),
            AnyMessage::Records(records) => records.count,
            _ => message.extent().or_raise()?,
        };
        let size = usize::try_from(size)
            .ok()
            .filter(|&size| size <= len)
            .ok_or_else(|| usage!("a loan of {len} cannot be cut to {size}"))?;
        let resized = match message {
            AnyMessage::RawData(raw) => raw.resized(size).map(AnyMessage::from),
            AnyMessage::CameraFrame(frame) => frame.resized(size).map(AnyMessage::from),
            AnyMessage::AudioFrame(sound) => sound.resized(size).map(AnyMessage::from),
            AnyMessage::PointCloud(cloud) => cloud.truncated(size as u32).map(AnyMessage::from),
            AnyMessage::ObjectArray(list) => Ok(list.truncated(size as u32).into()),
            AnyMessage::Records(records) => Ok(Records { count: size, ..records }.into()),
            AnyMessage::Encoded(_) => Ok(Encoded { len: size }.into()),
            other => return Err(usage!("the length of a {} follows from its shape", other.kind())),
        };
        Self::change(this, |loan| loan.set_message(resized?))
    }

    /// Adds points, as publish() takes them, to a host cloud that was lent with a capacity.
    fn extend(this: &Bound<'_, Self>, points: &Bound<'_, PyAny>) -> PyResult<()> {
        let (source, cloud) = records::points(points, None)?;
        // A copy, since the points may be the loan's own.
        let bytes = source.packed()?.into_owned();
        Self::change(this, |loan| edit_cloud(loan, |points| points.extend(&View::new(cloud, &bytes)?)))
    }

    /// Leaves one point of a host cloud for each cube of side voxel, at their centroid.
    fn downsample(this: &Bound<'_, Self>, voxel: f64) -> PyResult<()> {
        Self::change(this, |loan| edit_cloud(loan, |points| points.downsample(voxel)))
    }

    /// Sets the header's fields and a video frame's picture type, for when they are known only after writing.
    #[pyo3(signature = (*, frame_id=None, time_meas=None, picture_type=None))]
    fn set(
        this: &Bound<'_, Self>,
        frame_id: Option<String>,
        time_meas: Option<i64>,
        picture_type: Option<String>,
    ) -> PyResult<()> {
        Self::change(this, |loan| {
            match (picture_type, **loan) {
                (None, _) => {}
                (Some(name), AnyMessage::CameraFrame(frame)) => {
                    loan.set_message(frame.with_picture_type(name.parse()?).into())?
                }
                (Some(_), _) => {
                    return Err(zerolane::Error::Invalid("only a CameraFrame has a picture type".into()));
                }
            }
            time_meas.into_iter().for_each(|time| loan.set_time_meas(time));
            frame_id.map_or(Ok(()), |frame_id| loan.set_frame_id(&frame_id))
        })
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.as_super().get().state.borrow(this.py()).memory()?;
        Ok(this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(this: &Bound<'_, Self>, exception: &Bound<'_, pyo3::types::PyTuple>) -> PyResult<()> {
        let open = this.as_super().get().state.borrow(this.py()).memory.is_some();
        match exception.get_borrowed_item(0)?.is_none() {
            true if open => return Self::publish(this).map(drop),
            true => {}
            false => Self::discard(this),
        }
        Ok(())
    }
}

impl Drop for Array {
    /// A loan that is simply forgotten has ended too.
    fn drop(&mut self) {
        let state = self.state.get_mut();
        if let Some(tracked) = state.tracked.take().filter(|tracked| !tracked.is_empty()) {
            Python::try_attach(|py| tracked.into_iter().for_each(|(_, array)| _ = array.revoke(py)));
        }
        if state.memory.take_if(|memory| matches!(memory.kind, Kind::Viewed { .. })).is_some() {
            Python::try_attach(crate::stream::Owner::let_go);
        }
    }
}
