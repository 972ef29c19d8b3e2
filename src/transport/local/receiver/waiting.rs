//! When to spin, when to sleep, and for how long.

use std::time::{Duration, Instant};

use super::Look;
use crate::error::Result;
use crate::os::bell::Bell;
use crate::os::clock::{Patience, poll_interval};

/// How long an empty queue is watched before sleeping, so that a burst needs no system calls.
const SPIN: Duration = Duration::from_micros(2);
/// While every wait ends in a sleep, only one in this many is begun with a spin.
const SPIN_EVERY: u8 = 16;

/// A subscriber of any type, as a wait set sees it.
pub(crate) trait Source: Send + Sync {
    /// Whether a receive would give a message or an error. With `arm`, the bell rings for the next one.
    fn peek(&self, arm: bool) -> Look<()>;

    fn bell(&self) -> &Bell;
}

/// How long one waiter has found nothing.
#[derive(Default)]
pub(crate) struct Waiting {
    /// Since when, and whether it is a GPU that is waited for.
    since: Option<(Instant, bool)>,
    /// How many waits in a row have slept, modulo `SPIN_EVERY`.
    sleeps: u8,
}

impl Waiting {
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    fn waited(&mut self, unfinished: bool) -> Duration {
        let now = Instant::now();
        self.since.take_if(|(_, was_unfinished)| *was_unfinished != unfinished);
        now - self.since.get_or_insert((now, unfinished)).0
    }

    /// Calls `look` until it finds something, `timeout` passes, or `give_up` says so after a sleep.
    /// That is told whether a signal ended the sleep.
    ///
    /// Before each sleep `look` is told to arm, which has to make its publishers ring `bell`. If it finds
    /// nothing, it says whether a GPU is to be waited for.
    #[inline]
    pub fn until<T>(
        &mut self,
        bell: &Bell,
        timeout: Duration,
        mut give_up: impl FnMut(bool) -> bool,
        mut look: impl FnMut(bool, &mut bool) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut patience = Patience::new(timeout);
        let (mut arm, mut slept, mut stop) = (false, false, false);
        loop {
            let mut unfinished = false;
            let found = look(arm, &mut unfinished);
            let left = matches!(found, Ok(None)).then(|| patience.left().filter(|_| !stop));
            let Some(Some(left)) = left else {
                if left.is_none() {
                    *self =
                        Self { since: None, sleeps: if slept { (self.sleeps + 1) % SPIN_EVERY } else { 0 } };
                }
                if slept {
                    bell.remind_poller();
                }
                return found;
            };
            if arm {
                self.set_alarm(bell, unfinished)?;
                // A sleep with no timer is cheaper to start and to end.
                stop = give_up(bell.wait((timeout != Duration::MAX).then_some(left))?);
                (arm, slept) = (false, true);
            } else if unfinished {
                arm = poll_interval(self.waited(true)).is_some();
            } else {
                arm = self.sleeps > 0 || self.waited(false) >= SPIN;
            }
        }
    }

    /// Makes sure that `bell` rings in time. Call it after an armed look that found nothing.
    pub fn set_alarm(&mut self, bell: &Bell, unfinished: bool) -> Result<()> {
        if !unfinished {
            self.since.take_if(|(_, was_unfinished)| *was_unfinished);
            return Ok(());
        }
        bell.ring_after(poll_interval(self.waited(true)).unwrap_or(Duration::from_micros(20)))
    }
}
