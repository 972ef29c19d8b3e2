//! The built-in kinds of stage.

mod command;
mod infer;
mod preprocess;
mod source;

pub(super) use command::CommandStage;
pub use infer::{InferSettings, InferStage};
pub(super) use preprocess::PreprocessStage;
pub use source::{SourceSettings, SourceStage};

use crate::{Loan, Message, Publisher, Result, Stream};

/// Memory for a stage's own use. A loan that is never published is freed behind its stream's work.
fn scratch<T: Message>(stream: Option<&Stream>, message: T) -> Result<(Publisher<T>, Loan<T>)> {
    let owner = Publisher::new("intra://zerolane/scratch")?;
    let loan = owner.loan_on(&stream.cloned(), message)?;
    Ok((owner, loan))
}
