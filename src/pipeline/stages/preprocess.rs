//! `kind = "preprocess"`: the frames of one or more cameras, as one batch.

use anyhow::Result;

use crate::pipeline::{Context, Inputs, Stage};
use crate::{CameraFrame, Preprocess, Publisher, Tensor};

pub struct PreprocessStage {
    settings: Preprocess,
    batch: Tensor,
    cameras: Inputs<CameraFrame>,
    tensors: Publisher<Tensor>,
}

impl Stage for PreprocessStage {
    type Settings = Preprocess;

    fn new(settings: Preprocess, context: &Context) -> Result<Self> {
        let batch = settings.tensor(context.wiring().inputs.len())?;
        Ok(Self { settings, batch, cameras: context.inputs()?, tensors: context.output()? })
    }

    fn run(mut self, context: &Context) -> Result<()> {
        while let Some(frames) = context.recv(&mut self.cameras)? {
            let mut tensor = context.loan(&self.tensors, self.batch)?;
            tensor.inherit(frames[0].header());
            for (index, frame) in frames.into_iter().enumerate() {
                self.settings.run(&frame, &mut tensor, index)?;
            }
            context.publish(&self.tensors, tensor)?;
        }
        let stats = self.cameras.stats()?;
        context.log(format!(
            "made {} tensors; {} frames were lost, {} unmatched and {} copied",
            stats.matched, stats.lost, stats.unmatched, stats.copies
        ));
        Ok(())
    }
}
