//! From frames to results: preprocessing, inference, and matching topics by time.

mod matcher;
#[cfg(feature = "onnx")]
mod onnx;
mod preprocess;

pub use matcher::{Matcher, MatcherStats, Topics};
#[cfg(feature = "onnx")]
pub use onnx::{Dimension, Input, Model, ModelOptions, Port, Provider, Runtime};
pub use preprocess::{Channels, Fit, Layout, Mapping, Preprocess, Rect};
