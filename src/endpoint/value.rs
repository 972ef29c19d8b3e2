//! Rust values on `intra://`, passed by ownership.

use std::marker::PhantomData;
use std::sync::Arc;

use super::{PublishError, Publisher, Sample};
use crate::error::Result;
use crate::message::{Message, MessageType, NO_BYTES};

/// The message type for sending any `V` within a process, with no serialisation and no copy.
///
/// ```
/// # use zerolane::*;
/// # fn main() -> Result<()> {
/// let mut routes = Subscriber::<Value<Vec<String>>>::new("intra://routes")?;
/// Publisher::new("intra://routes")?.send_value(vec!["dock".to_string()])?;
/// let route: Vec<String> = routes.recv()?.into_value().expect("no other subscriber shares it");
/// # assert_eq!(route, ["dock"]);
/// # Ok(()) }
/// ```
pub struct Value<V>(PhantomData<fn() -> V>);

impl<V> Clone for Value<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Value<V> {}

impl<V> std::fmt::Debug for Value<V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(std::any::type_name::<Self>())
    }
}

impl<V: Send + Sync + 'static> Message for Value<V> {
    const CARRIES_VALUE: bool = true;

    fn declared_type() -> Option<MessageType> {
        Some(format!("Value<{}>", std::any::type_name::<V>()).as_str().into())
    }

    fn accepts(value: &(dyn std::any::Any + Send + Sync)) -> bool {
        value.is::<V>()
    }

    fn encode(&self) -> [&[u8]; 2] {
        [NO_BYTES; 2]
    }

    fn decode(_: &str, _: &[u8], _: usize) -> Result<Self> {
        Ok(Self(PhantomData))
    }

    fn extent(&self) -> Result<usize> {
        Ok(0)
    }
}

impl<V: Send + Sync + 'static> Publisher<Value<V>> {
    /// Publishes `value`. Several subscribers share it, and a sole one can take it over.
    pub fn send_value(&self, value: V) -> Result<(), Box<PublishError<V>>> {
        let mut loan = match self.loan(Value(PhantomData)) {
            Ok(loan) => loan,
            Err(error) => return Err(Box::new(PublishError { error, unsent: value })),
        };
        const OURS: &str = "the loan was made just now, and a failed publish leaves its value alone";
        loan.lease.get_mut().expect(OURS).parcel = Some(Arc::new(value));
        loan.publish().map_err(|failure| {
            let PublishError { error, unsent: mut loan } = *failure;
            let parcel = loan.lease.get_mut().ok().and_then(|lease| lease.parcel.take());
            let unsent = parcel.and_then(|parcel| Arc::into_inner(parcel.downcast().ok()?)).expect(OURS);
            Box::new(PublishError { error, unsent })
        })
    }
}

const CHECKED: &str = "a value's type is checked when it is received";

impl<V: Send + Sync + 'static> Sample<Value<V>> {
    /// The value.
    pub fn value(&self) -> &V {
        self.0.fields().parcel.as_ref().and_then(|parcel| parcel.downcast_ref()).expect(CHECKED)
    }

    /// Takes the value over. While another subscriber or a latch has it too, it comes back shared.
    pub fn into_value(self) -> Result<V, Arc<V>> {
        let shared = self.0.fields().parcel.clone().and_then(|parcel| parcel.downcast().ok()).expect(CHECKED);
        drop(self);
        Arc::try_unwrap(shared)
    }
}
