//! A byte form, read as any message and as each container.
#![no_main]

use zerolane::msgs::geometry_msgs::PointStamped;
use zerolane::*;
use zerolane_fuzz::{containers, fields};

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    zerolane_fuzz::specimens().into_iter().map(|(name, owned)| owned.read().to_bytes_as(&name).unwrap())
}

libfuzzer_sys::fuzz_target!(init: zerolane_fuzz::seed!(seeds()), |bytes: &[u8]| check(bytes));

fn check(bytes: &[u8]) {
    let any = View::<AnyMessage>::from_bytes_named(bytes).ok();
    let checks = [
        agrees::<RawData>,
        agrees::<Tensor>,
        agrees::<CameraFrame>,
        agrees::<PointCloud>,
        agrees::<OccupancyGrid>,
        agrees::<ObjectArray>,
        agrees::<AudioFrame>,
        agrees::<Plain<u64>>,
        agrees::<Cdr<PointStamped>>,
    ];
    let Some((view, name)) = any else { return checks[bytes.len() % checks.len()](bytes, None) };
    checks.iter().for_each(|agrees| agrees(bytes, any.as_ref()));
    assert_eq!(view.bytes().as_ptr_range().end, bytes.as_ptr_range().end);
    assert!(View::<AnyMessage>::from_bytes(&bytes[..bytes.len() - 1]).is_err());
    containers::check(&(name.into(), view.header, *view, view.bytes().into()));
}

/// A reader of `T` takes exactly what a reader of anything finds to be a `T`.
fn agrees<T: Message>(bytes: &[u8], any: Option<&(View<'_, AnyMessage>, &str)>) {
    let wanted = any.filter(|(_, name)| *name == T::declared_type().unwrap().name());
    assert_eq!(
        View::<T>::from_bytes(bytes).ok().map(|view| (view.header, fields(&*view), view.bytes())),
        wanted.map(|(view, _)| (view.header, fields(&**view), view.bytes()))
    );
}
