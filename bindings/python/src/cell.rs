//! Mutable state that the GIL protects, which spares each call the atomic operations of a mutex.

use std::cell::{RefCell, RefMut};

use pyo3::Python;

pub struct GilCell<T>(RefCell<T>);

// SAFETY: shared access takes a `Python` token, and with the stable ABI that means holding the one GIL.
// A thread that loses the GIL with a borrow open leaves the cell marked, so nobody else gets in.
unsafe impl<T: Send> Sync for GilCell<T> {}

impl<T> GilCell<T> {
    #[inline]
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// Let go of it before Python code can run, or the next borrow panics.
    #[inline]
    pub fn borrow<'a>(&'a self, _: Python<'a>) -> RefMut<'a, T> {
        self.0.borrow_mut()
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}
