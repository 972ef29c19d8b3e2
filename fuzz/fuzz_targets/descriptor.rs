//! A ring entry. The first byte picks the topic's type, and the rest is taken as the descriptor, as the notes, and
//! as a container's fields in notes that are otherwise right.
#![no_main]

use zerolane::{AnyMessage, FrameId, Header, Message, fuzzing};
use zerolane_fuzz::{containers, fields};

const TYPES: [&str; 10] = [
    "RawData",
    "Tensor",
    "CameraFrame",
    "PointCloud",
    "OccupancyGrid",
    "ObjectArray",
    "AudioFrame",
    "Plain<Wheels, 8>",
    "geometry_msgs/msg/PointStamped",
    "my_robot/Scan",
];

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    zerolane_fuzz::specimens().into_iter().flat_map(|(name, owned)| {
        let index = TYPES.iter().position(|known| *known == name).unwrap_or(TYPES.len() - 1);
        let notes =
            fuzzing::write_notes(&owned.header.frame_id, &fields(&*owned), owned.read().bytes().len());
        [fields(&*owned), notes].map(|rest| [vec![index as u8], rest].concat())
    })
}

libfuzzer_sys::fuzz_target!(init: zerolane_fuzz::seed!(seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let Some((&index, rest)) = input.split_first() else { return };
    let name = TYPES[usize::from(index) % TYPES.len()];
    if let Some(words) = rest.as_chunks().0.first_chunk() {
        let words = words.map(u64::from_le_bytes);
        assert_eq!(fuzzing::descriptor(words), words);
    }
    if let Ok((frame_id, message, len)) = fuzzing::read_notes(name, rest) {
        accepted(name, frame_id, message, len);
    }
    if let Ok((message, Ok(len))) =
        AnyMessage::decode(name, rest, 8).map(|message| (message, message.extent()))
    {
        accepted(name, FrameId::default(), message, len);
    }
}

fn accepted(name: &str, frame_id: FrameId, message: AnyMessage, len: usize) {
    let notes = fuzzing::write_notes(&frame_id, &fields(&message), len);
    let again = fuzzing::read_notes(name, &notes).unwrap();
    assert_eq!((again.0, fields(&again.1), again.2), (frame_id, fields(&message), len));
    containers::tensors_within(&message, len);
    if len <= containers::LIMIT / 16 {
        let payload = (0..len).map(|index| (index % 251) as u8).collect();
        containers::check(&(name.into(), Header { frame_id, ..Header::default() }, message, payload));
    }
}
