//! `zerolane bridge`: forwards a topic between back ends.

mod handles;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use image::codecs::jpeg::JpegEncoder;
use zerolane::pipeline::{Device, interrupt};
use zerolane::{
    AnyMessage, CameraFrame, Error, MessageType, PixelFormat, Publisher, Qos, Sample, Scheme, Subscriber, Url,
};

use crate::sending::{send, suits_gpu};

/// How long the first message waits for the readers on a network to be found.
const DISCOVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// Where messages come from, such as dds://image.
    #[arg(value_name = "FROM_URL")]
    from: String,
    /// Where they go, such as shm://image.
    #[arg(value_name = "TO_URL")]
    to: String,
    /// Where frames, tensors, clouds and maps are put: cpu, cuda or auto.
    #[arg(long, default_value_t = Device::Cpu)]
    device: Device,
    /// The type, such as CameraFrame or sensor_msgs/msg/Imu. Without it, publishing starts once that is known.
    #[arg(long, value_name = "NAME")]
    r#type: Option<String>,
    /// Send frames as JPEG, of this quality from 1 to 100.
    #[arg(long, value_name = "QUALITY", num_args = 0..=1, default_missing_value = "75", value_parser = clap::value_parser!(u8).range(1..=100))]
    jpeg: Option<u8>,
    /// Scale them down to this width.
    #[arg(long, value_name = "PIXELS", requires = "jpeg", value_parser = clap::value_parser!(u32).range(1..))]
    width: Option<u32>,
    /// Send each frame's CUDA IPC handle to ROS 2 nodes on this machine, instead of its pixels.
    #[arg(long, conflicts_with_all = ["jpeg", "device", "type"])]
    handles: bool,
    /// Stop after this many messages, instead of at Ctrl-C.
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (from, to): (Url, Url) = (arguments.from.parse()?, arguments.to.parse()?);
    [from.scheme(), to.scheme()].into_iter().try_for_each(crate::refuse_intra)?;
    ensure!(
        !from.same_topic(&to),
        "the bridge would receive its own messages; use two schemes, topics or domains"
    );
    if arguments.handles {
        return handles::run(arguments, &to);
    }
    let stream = arguments.device.stream(|why| eprintln!("{why}"))?;
    let named = arguments.r#type.as_deref().or(arguments.jpeg.map(|_| "CameraFrame")).map(MessageType::from);
    if let Some(name) = named.as_ref().map(MessageType::name) {
        const CONTAINERS: [&str; 7] =
            ["RawData", "Tensor", "CameraFrame", "PointCloud", "OccupancyGrid", "ObjectArray", "AudioFrame"];
        ensure!(
            name.contains(['/', '<']) || CONTAINERS.contains(&name),
            "--type takes such as sensor_msgs/msg/Imu, or one of {}",
            CONTAINERS.join(", ")
        );
    }
    let mut subscriber =
        named.as_ref().map_or_else(|| Subscriber::new(&from), |named| Subscriber::with_type(&from, named))?;
    let open = |(message_type, qos): (MessageType, Qos)| -> Result<_> {
        let latched = [qos, from.qos()].contains(&Qos::Latched).then_some("qos=latched");
        let compressed =
            (arguments.jpeg.is_some() && to.scheme() == Scheme::Dds).then_some("as=CompressedImage");
        let defaults = [latched, compressed].into_iter().flatten().collect::<Vec<_>>().join("&");
        Ok(Publisher::with_type(Url::with_defaults(&arguments.to, &defaults)?, message_type)?)
    };
    let mut publisher =
        subscriber.offer().or(named.map(|named| (named, Qos::Reliable))).map(open).transpose()?;
    eprintln!("bridging {from} to {to}");
    let (mut left, mut is_first) = (arguments.count.unwrap_or(u64::MAX), true);
    while left > 0 {
        let sample = match interrupt::retry(Duration::from_millis(20), |slice| subscriber.recv_timeout(slice))
        {
            Ok(sample) => sample,
            Err(Error::Timeout { .. }) => {
                publisher = publisher.map(Ok).or_else(|| subscriber.offer().map(open)).transpose()?;
                continue;
            }
            Err(error @ (Error::Corrupt(_) | Error::Incompatible { .. })) => {
                eprintln!("{error}");
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        // One that was opened by name alone may lack the latch or the definition.
        let fitting = publisher.take().filter(|known| {
            let (ours, theirs) = (known.message_type(), sample.message_type());
            ours.name() == theirs.name()
                && (ours.definition().is_some() || theirs.definition().is_none())
                && (known.url().qos() == Qos::Latched
                    || sample.qos() != Qos::Latched
                    || arguments.to.contains("qos="))
        });
        let publisher = publisher
            .insert(fitting.map_or_else(|| open((sample.message_type().clone(), sample.qos())), Ok)?);
        if std::mem::take(&mut is_first) && to.scheme() != Scheme::Shm {
            // It is no failure if nobody listens.
            let _ = interrupt::retry(DISCOVERY, |slice| publisher.wait_for_subscribers(1, slice));
        }
        left -= 1;
        if publisher.stats()?.subscribers == 0 && publisher.url().qos() != Qos::Latched {
            continue;
        }
        if let (Some(quality), AnyMessage::CameraFrame(frame)) = (arguments.jpeg, *sample)
            && frame.format() != PixelFormat::Jpeg
        {
            let (small, jpeg) = compress(&sample, &frame, arguments.width, quality)?;
            send(publisher, None, sample.header(), small.into(), (&jpeg).into())?;
            continue;
        }
        send(
            publisher,
            stream.as_ref().filter(|_| suits_gpu(&sample)),
            sample.header(),
            *sample,
            sample.payload()?,
        )?;
    }
    Ok(publisher
        .map_or(Ok(()), |publisher| interrupt::retry(Duration::MAX, |slice| publisher.flush(slice)))?)
}

fn compress(
    sample: &Sample<AnyMessage>,
    frame: &CameraFrame,
    width: Option<u32>,
    quality: u8,
) -> Result<(CameraFrame, Vec<u8>)> {
    if frame.format().is_compressed() {
        bail!("--jpeg takes raw frames, and these are {}", frame.format());
    }
    let width = width.unwrap_or(u32::MAX).min(frame.width());
    let height = (u64::from(frame.height()) * u64::from(width) / u64::from(frame.width())).max(1) as u32;
    let downloaded = sample.bytes().is_err().then(|| sample.to_vec()).transpose()?;
    let rgb = crate::images::to_rgb(
        frame,
        downloaded.as_deref().map_or_else(|| sample.bytes(), Ok)?,
        width,
        height,
    )?;
    let mut jpeg = Vec::new();
    JpegEncoder::new_with_quality(&mut jpeg, quality).encode(
        &rgb,
        width,
        height,
        image::ExtendedColorType::Rgb8,
    )?;
    let small = CameraFrame::compressed(width, height, PixelFormat::Jpeg, jpeg.len());
    Ok((small.with_channel(frame.channel()).with_frequency(frame.frequency()), jpeg))
}
