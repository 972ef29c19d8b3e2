//! Passing objects between two endpoints that share a process, by a key in a notice.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::error::{Error, Result};
use crate::os::fork::PerProcess;
use crate::os::worker::JANITOR;
use crate::os::{lock, random_id};

/// A Rust value that travels with a message.
pub(crate) type Parcel = Arc<dyn Any + Send + Sync>;

/// The parcels of one channel, by ticket.
pub(super) struct Parcels(Mutex<Vec<Option<Parcel>>>);

impl Parcels {
    pub fn new(tickets: usize) -> Self {
        Self(Mutex::new(vec![None; tickets]))
    }

    pub fn replace(&self, ticket: u32, parcel: Option<Parcel>) -> Option<Parcel> {
        std::mem::replace(lock(&self.0).get_mut(ticket as usize)?, parcel)
    }

    pub fn check(&self, ticket: u32, test: fn(&(dyn Any + Send + Sync)) -> bool) -> bool {
        lock(&self.0).get(ticket as usize).is_some_and(|parcel| parcel.as_deref().is_some_and(test))
    }

    pub fn get(&self, ticket: u32) -> Option<Parcel> {
        lock(&self.0).get(ticket as usize)?.clone()
    }

    pub fn take_all(&self) -> Vec<Parcel> {
        lock(&self.0).iter_mut().filter_map(Option::take).collect()
    }
}

/// Drops values where their destructors, which are the user's, hold up no lock and no socket.
pub(super) fn discard(parcels: impl IntoIterator<Item = Parcel>) {
    parcels.into_iter().for_each(|parcel| JANITOR.run(move || drop(parcel)));
}

struct Desk {
    /// Stands for this process, and this copy of the library in it. A PID would not: two containers can share one.
    process: u64,
    items: Mutex<Items>,
}

#[derive(Default)]
struct Items {
    by_key: HashMap<u64, Weak<dyn Any + Send + Sync>>,
    last_key: u64,
}

fn desk() -> Result<&'static Desk> {
    static DESK: PerProcess<Desk> = PerProcess::new();
    DESK.get_or_try(|| Ok(Desk { process: random_id()?, items: Mutex::default() }))
}

pub(super) fn process_id() -> Result<u64> {
    Ok(desk()?.process)
}

/// Returns the key that [`take`] finds `item` by, for as long as the caller keeps it alive.
pub(super) fn offer<T: Any + Send + Sync>(item: &Arc<T>) -> u64 {
    // An endpoint has asked for `process_id` before, so the desk exists. No item has the key 0.
    let Ok(desk) = desk() else { return 0 };
    let Items { by_key, last_key } = &mut *lock(&desk.items);
    by_key.retain(|_, item| item.strong_count() > 0);
    *last_key += 1;
    by_key.insert(*last_key, Arc::downgrade(item) as Weak<T>);
    *last_key
}

pub(super) fn take<T: Any + Send + Sync>(key: u64) -> Result<Arc<T>> {
    let item = lock(&desk()?.items).by_key.remove(&key);
    item.and_then(|item| item.upgrade()?.downcast().ok())
        .ok_or_else(|| Error::Corrupt("it refers to memory that this process does not have".into()))
}
