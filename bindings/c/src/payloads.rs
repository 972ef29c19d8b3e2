//! Work on host payloads: a cloud's points, and byte forms.

use std::ffi::c_void;

use zerolane::{AnyMessage, Editor, Error, PointCloud, Result, View};

use crate::message::{zl_header, zl_message};
use crate::publisher::zl_loan;
use crate::status::{guard, zl_status};
use crate::subscriber::zl_sample;
use crate::values::{given, items, output};

fn cloud_of(message: AnyMessage) -> Result<PointCloud> {
    let AnyMessage::PointCloud(cloud) = message else {
        return Err(Error::Invalid("only a PointCloud has points".into()));
    };
    Ok(cloud)
}

fn edit(
    loan: Option<&mut zl_loan>,
    edit: impl FnOnce(&mut Editor<'_, PointCloud>) -> Result<()>,
) -> Result<()> {
    let loan = &mut given(loan, "loan")?.0;
    let cloud = cloud_of(**loan)?;
    loan.edit()?.edit_as(cloud, edit)?
}

/// Adds the points of another buffer to a host cloud that has the capacity, in its own layout and quantisation. Fields are
/// matched by name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_loan_add_points(
    loan: Option<&mut zl_loan>,
    points: Option<&zl_message>,
    data: *const c_void,
    size: usize,
) -> zl_status {
    guard(|| {
        // SAFETY: it is NULL, or has `size` bytes that are not the loan's.
        let points = View::new(cloud_of(given(points, "points")?.parse()?)?, unsafe {
            items(data.cast::<u8>(), size, "data")
        }?)?;
        edit(loan, |cloud| cloud.extend(&points))
    })
}

/// Leaves one point of a host cloud for each cube of side `voxel`, at their centroid.
#[unsafe(no_mangle)]
pub extern "C" fn zl_loan_downsample(loan: Option<&mut zl_loan>, voxel: f64) -> zl_status {
    guard(|| edit(loan, |cloud| cloud.downsample(voxel)))
}

/// Gives the x, y and z of all `count` points of a host cloud, however they are stored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_sample_xyz(
    sample: Option<&zl_sample>,
    xyz: *mut [f64; 3],
    count: usize,
) -> zl_status {
    guard(|| {
        let sample = &given(sample, "sample")?.0;
        let points = sample.read()?.with(cloud_of(**sample)?)?.to_xyz()?;
        if points.len() != count || (xyz.is_null() && count > 0) {
            return Err(Error::Invalid(format!(
                "xyz has to have room for the cloud's {} points",
                points.len()
            )));
        }
        // SAFETY: it has room for `count`, and with none any pointer will do.
        unsafe { xyz.copy_from_nonoverlapping(points.as_ptr(), count) };
        Ok(())
    })
}

/// Gives the `size` of a sample's byte form, and writes that to `target` unless `capacity` is too small.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_sample_to_bytes(
    sample: Option<&zl_sample>,
    target: *mut c_void,
    capacity: usize,
    size: *mut usize,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says, and `target` has `capacity` bytes.
    guard(|| unsafe {
        let sample = &given(sample, "sample")?.0;
        let head = sample.byte_form_head()?;
        if *output(size, "size")?.write(head.len() + sample.len()) > capacity {
            return Ok(());
        }
        let target = given((!target.is_null()).then_some(target.cast::<u8>()), "target")?;
        target.copy_from_nonoverlapping(head.as_ptr(), head.len());
        target.add(head.len()).write_bytes(0, sample.len());
        sample.read_into(std::slice::from_raw_parts_mut(target.add(head.len()), sample.len()))
    })
}

/// Checks a byte form, and gives its message, its header and where its payload lies within it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zl_message_from_bytes(
    bytes: *const c_void,
    size: usize,
    message: *mut zl_message,
    header: *mut zl_header,
    payload: *mut *const c_void,
) -> zl_status {
    // SAFETY: each pointer is NULL or what its type says, and `bytes` has `size` of them.
    guard(|| unsafe {
        let (view, name) = View::<AnyMessage>::from_bytes_named(items(bytes.cast::<u8>(), size, "bytes")?)?;
        output(message, "message")?.write(zl_message::of(&view, name)?);
        output(header, "header")?.write((&view.header).into());
        output(payload, "payload")?.write(view.bytes().as_ptr().cast());
        Ok(())
    })
}
