//! Remembering the streams that a payload was used on.

use std::sync::Mutex;

use super::stream::Stream;
use crate::error::{Error, Result};
use crate::os::fork::PerProcess;
use crate::os::lock;

/// Those of one loan or sample, all of one GPU.
#[derive(Default)]
pub(crate) struct Streams(Vec<Stream>);

/// Emptied lists. Reusing them spares each message an allocation, and keeps loans and samples small.
static SPARE_LISTS: PerProcess<Mutex<Vec<Vec<Stream>>>> = PerProcess::new();

impl Drop for Streams {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn recycle(mut list: Vec<Stream>) {
            list.clear();
            lock(SPARE_LISTS.get_or_default()).push(list);
        }
        if self.0.capacity() > 0 {
            recycle(std::mem::take(&mut self.0));
        }
    }
}

impl Streams {
    pub fn of(stream: &Stream) -> Self {
        let mut list = lock(SPARE_LISTS.get_or_default()).pop().unwrap_or_default();
        list.push(stream.clone());
        Self(list)
    }

    /// Returns the index that the stream has in the list.
    pub fn add(&mut self, stream: &Stream) -> Result<usize> {
        if let Some(first) = self.0.first().filter(|first| first.gpu() != stream.gpu()) {
            return Err(Error::WrongLocation(format!(
                "the payload is used on {:?}, but the stream is on {:?}",
                first.gpu(),
                stream.gpu()
            )));
        }
        if let Some(index) = self.0.iter().position(|known| known == stream) {
            return Ok(index);
        }
        if self.0.is_empty() {
            *self = Self::of(stream)
        } else {
            self.0.push(stream.clone())
        }
        Ok(self.0.len() - 1)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl std::ops::Deref for Streams {
    type Target = [Stream];

    #[inline]
    fn deref(&self) -> &[Stream] {
        &self.0
    }
}
