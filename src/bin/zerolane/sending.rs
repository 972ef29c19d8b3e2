//! What `play` and `bridge` share: sending a message on, however long its readers take.

use std::time::Duration;

use zerolane::pipeline::interrupt;
use zerolane::{AnyMessage, Header, Loan, Payload, Publisher, Stream, printable};

/// Whether it is of a kind that kernels read.
pub fn suits_gpu(message: &AnyMessage) -> bool {
    use AnyMessage::*;
    matches!(message, CameraFrame(_) | Tensor(_) | PointCloud(_) | OccupancyGrid(_) | RawData(_))
}

pub fn send(
    publisher: &Publisher<AnyMessage>,
    stream: Option<&Stream>,
    header: &Header,
    message: AnyMessage,
    payload: Payload<'_>,
) -> zerolane::Result<()> {
    let mut loan = interrupt::retry(Duration::MAX, |slice| publisher.loan_within(stream, message, slice))?;
    loan.write(payload)?;
    loan.inherit(header);
    let (mut unsent, mut patience) = (Some(loan), publisher.url().timeout());
    loop {
        match interrupt::retry(std::mem::replace(&mut patience, Duration::MAX), |slice| {
            Loan::publish_within(&mut unsent, slice)
        }) {
            Err(error) if error.is_timeout() => eprintln!("still waiting: {}", printable(&error.to_string())),
            outcome => break outcome?,
        }
    }
    publisher.take_peer_error().into_iter().for_each(|error| eprintln!("{error}"));
    Ok(())
}
