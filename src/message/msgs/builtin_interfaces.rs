//! Points and spans of time, from 1901 to 2038, with arithmetic that reports an overflow.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::error::{Error, Result, invalid};

const NANOSECONDS: i64 = 1_000_000_000;

package! {
    "builtin_interfaces/msg";

    /// Since the Unix epoch. `nanosec` is below a second, and counts forwards also when `sec` is negative.
    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    pub struct Time { pub sec: i32, pub nanosec: u32 }

    /// It can be negative, in the way that a [`Time`] is.
    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    pub struct Duration { pub sec: i32, pub nanosec: u32 }
}

macro_rules! arithmetic {
    ($($type:ident),*) => {$(
        impl $type {
            /// `None` if the seconds do not fit.
            pub fn from_nanos(nanoseconds: i64) -> Option<Self> {
                let sec = nanoseconds.div_euclid(NANOSECONDS).try_into().ok()?;
                Some(Self { sec, nanosec: nanoseconds.rem_euclid(NANOSECONDS) as u32 })
            }

            /// As nanoseconds, which is how a [`Header`](crate::Header) has times.
            pub fn as_nanos(self) -> i64 {
                i64::from(self.sec) * NANOSECONDS + i64::from(self.nanosec)
            }

            /// As seconds.
            pub fn as_secs_f64(self) -> f64 {
                f64::from(self.sec) + f64::from(self.nanosec) / 1e9
            }

            /// `None` on overflow.
            pub fn checked_add(self, span: Duration) -> Option<Self> {
                Self::from_nanos(self.as_nanos() + span.as_nanos())
            }

            /// `None` on overflow.
            pub fn checked_sub(self, span: Duration) -> Option<Self> {
                Self::from_nanos(self.as_nanos() - span.as_nanos())
            }
        }
    )*};
}
arithmetic!(Time, Duration);

impl Time {
    /// The system's time, which fails from 2038 on.
    pub fn now() -> Result<Self> {
        SystemTime::now().try_into()
    }

    /// The span from `earlier` to this, which is negative if that is later. `None` on overflow.
    pub fn checked_since(self, earlier: Self) -> Option<Duration> {
        Duration::from_nanos(self.as_nanos() - earlier.as_nanos())
    }
}

impl Duration {
    /// `None` on overflow.
    pub fn checked_mul(self, factor: i64) -> Option<Self> {
        Self::from_nanos(self.as_nanos().checked_mul(factor)?)
    }
}

impl TryFrom<std::time::Duration> for Duration {
    type Error = Error;

    fn try_from(span: std::time::Duration) -> Result<Self> {
        let nanoseconds = i64::try_from(span.as_nanos()).ok();
        nanoseconds
            .and_then(Self::from_nanos)
            .ok_or_else(|| invalid!("{span:?} is more than the 68 years that ROS counts"))
    }
}

impl TryFrom<Duration> for std::time::Duration {
    type Error = Error;

    fn try_from(span: Duration) -> Result<Self> {
        span.as_nanos().try_into().map(Self::from_nanos).map_err(|_| invalid!("{span:?} is negative"))
    }
}

impl TryFrom<SystemTime> for Time {
    type Error = Error;

    fn try_from(time: SystemTime) -> Result<Self> {
        let signed = time
            .duration_since(UNIX_EPOCH)
            .map_or_else(|before| -(before.duration().as_nanos() as i128), |since| since.as_nanos() as i128);
        signed
            .try_into()
            .ok()
            .and_then(Self::from_nanos)
            .ok_or_else(|| invalid!("{time:?} is not from 1901 to 2038"))
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        let span = std::time::Duration::from_nanos(time.as_nanos().unsigned_abs());
        if time.as_nanos() < 0 { UNIX_EPOCH - span } else { UNIX_EPOCH + span }
    }
}
