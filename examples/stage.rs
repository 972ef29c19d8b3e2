//! A launcher with a kind of stage of its own: `cargo run --example stage examples/stage.toml`.

use serde::Deserialize;
use serde_json::json;
use zerolane::CameraFrame;
use zerolane::pipeline::{Context, Inputs, Launcher, Result, Stage};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    dark_below: f64,
}

/// Tells how bright each frame is.
struct Brightness {
    settings: Settings,
    camera: Inputs<CameraFrame>,
}

impl Stage for Brightness {
    type Settings = Settings;

    fn new(settings: Settings, context: &Context) -> Result<Self> {
        Ok(Self { settings, camera: context.inputs()? })
    }

    fn run(mut self, context: &Context) -> Result<()> {
        while let Some(frames) = context.recv(&mut self.camera)? {
            let pixels = frames[0].plane::<u8>(0)?;
            let mean = pixels.iter().map(|&value| f64::from(value)).sum::<f64>() / pixels.len() as f64;
            let verdict = if mean < self.settings.dark_below { "dark" } else { "bright" };
            context.report(json!({"mean": mean}), format!("{verdict} ({mean:.0})"))?;
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    Launcher::default().stage::<Brightness>("brightness").main()
}
