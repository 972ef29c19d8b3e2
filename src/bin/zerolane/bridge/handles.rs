//! `bridge --handles`: ROS 2 nodes read frames in place, by standard messages alone. docs/ros2.md has the layout.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use zerolane::msgs::std_msgs::{UInt8MultiArray, UInt64};
use zerolane::pipeline::interrupt;
use zerolane::{CameraFrame, Cdr, FrameId, Plane, Publisher, Sample, Scheme, Subscriber, Text, Url, WaitSet};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Handle {
    number: u64,
    time_meas: i64,
    offset: usize,
    len: usize,
    width: u32,
    height: u32,
    planes: [Plane; 3],
    format: Text<16>,
    frame_id: FrameId,
    handle: [u8; 64],
}

/// A frame, and the processes that have yet to acknowledge it.
struct Held {
    number: u64,
    readers: HashSet<u64>,
    _frame: Sample<CameraFrame>,
}

pub fn run(arguments: &super::Arguments, to: &Url) -> Result<()> {
    ensure!(to.scheme() == Scheme::Dds, "--handles sends to dds://");
    let mut frames = Subscriber::<CameraFrame>::new(Url::with_defaults(&arguments.from, "share=ipc")?)?;
    let handles = Publisher::<Cdr<UInt8MultiArray>>::new(to)?;
    let (place, options) = arguments.to.split_once('?').unwrap_or((&arguments.to, ""));
    let mut acks = Subscriber::<Cdr<UInt64>>::new(format!("{place}/ack?{options}"))?;
    let (mut set, mut held, mut number) = (WaitSet::new()?, VecDeque::<Held>::new(), 0);
    set.add(&acks)?;
    eprintln!("bridging the handles of {} to {to}", frames.url());
    let count = arguments.count.unwrap_or(u64::MAX);
    while (number < count || !held.is_empty()) && !interrupt::requested() {
        let (key, has_room) =
            (set.add(&frames)?, number < count && held.len() < frames.url().hold() as usize);
        if !has_room {
            set.remove(key)?;
        }
        set.wait(Duration::from_millis(20))?;
        while let Some(ack) = acks.try_recv().transpose() {
            let ack = ack.and_then(|ack| Ok((ack.sender_process(), ack.decode()?.data)));
            let Ok((reader, through)) = ack.inspect_err(|error| eprintln!("{error}")) else { break };
            held.iter_mut()
                .filter(|frame| frame.number <= through)
                .for_each(|frame| _ = frame.readers.remove(&reader));
        }
        let present: HashSet<_> = handles.reader_processes().into_iter().collect();
        held.retain(|frame| !frame.readers.is_disjoint(&present));
        let Some(frame) = has_room.then(|| frames.try_recv()).transpose()?.flatten() else { continue };
        let mut handle = describe(&frame)?;
        if !present.is_empty() {
            handle.number = number;
            handles
                .send(&UInt8MultiArray { data: bytemuck::bytes_of(&handle).into(), ..Default::default() })?;
            // One that has joined meanwhile may have got it too.
            let readers = present.into_iter().chain(handles.reader_processes()).collect();
            held.push_back(Held { number, readers, _frame: frame });
            number += 1;
        }
    }
    Ok(())
}

fn describe(frame: &Sample<CameraFrame>) -> Result<Handle> {
    let ipc = frame.ipc_handle().with_context(|| {
        format!(
            "--handles needs GPU frames that are shared by ipc, which Jetson lacks; these are on {}",
            frame.location()
        )
    })?;
    let mut planes = [Plane::default(); 3];
    planes[..frame.planes().len()].copy_from_slice(frame.planes());
    Ok(Handle {
        number: 0,
        time_meas: frame.header().time_meas,
        offset: ipc.offset,
        len: frame.len(),
        width: frame.width(),
        height: frame.height(),
        planes,
        format: Text::new(frame.format().name())?,
        frame_id: frame.header().frame_id,
        handle: ipc.handle,
    })
}
