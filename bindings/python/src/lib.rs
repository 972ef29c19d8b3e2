//! `zerolane._native`: Python's objects and array protocols over the library's public interface.
//!
//! No cell here is borrowed while Python code can run or the GIL is released.

mod array;
mod blocking;
mod cell;
mod codec;
mod containers;
mod details;
mod dlpack;
mod errors;
mod fields;
mod layout;
mod loan;
mod matcher;
mod memory;
mod ndarrays;
mod preprocess;
mod publisher;
mod records;
mod sample;
mod service;
mod shared;
mod source;
mod stream;
mod structs;
mod subscriber;
mod types;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<array::Array>()?;
    module.add_class::<loan::Loan>()?;
    module.add_class::<matcher::Matcher>()?;
    module.add_class::<preprocess::Preprocess>()?;
    module.add_class::<publisher::Publisher>()?;
    module.add_class::<sample::Header>()?;
    module.add_class::<sample::Sample>()?;
    module.add_class::<subscriber::Subscriber>()?;
    module.add_class::<service::Call>()?;
    module.add_class::<service::Client>()?;
    module.add_class::<service::Server>()?;
    module.add_class::<structs::Schema>()?;
    module.add_function(wrap_pyfunction!(records::_object_fields, module)?)?;
    module.add_function(wrap_pyfunction!(sample::from_bytes, module)?)?;
    let py = module.py();
    details::add_properties(&py.get_type::<array::Array>())?;
    [py.get_type::<array::Array>(), py.get_type::<loan::Loan>(), py.get_type::<sample::Sample>()]
        .iter()
        .try_for_each(ndarrays::add_buffer_protocol)
}
