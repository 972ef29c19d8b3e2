//! CDR from ROS 2, of the type that the first byte picks, read as a container.
#![no_main]

use std::sync::LazyLock;

use zerolane::{AnyMessage, MessageType, fuzzing};
use zerolane_fuzz::containers;

static TYPES: LazyLock<[MessageType; 9]> = LazyLock::new(|| {
    [
        "sensor_msgs/msg/Image",
        "sensor_msgs/msg/CompressedImage",
        "sensor_msgs/msg/PointCloud2",
        "nav_msgs/msg/OccupancyGrid",
        "zerolane_msgs/msg/RawData",
        "zerolane_msgs/msg/Tensor",
        "zerolane_msgs/msg/AudioFrame",
        "zerolane_msgs/msg/Container",
        "geometry_msgs/msg/PointStamped",
    ]
    .map(Into::into)
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    zerolane_fuzz::specimens().into_iter().flat_map(|(name, owned)| {
        let (ros_type, cdr, _) = fuzzing::to_noted(&name.as_str().into(), &owned.read()).unwrap();
        let index = TYPES.iter().position(|known| known.name() == ros_type.name());
        index.map(|index| [vec![index as u8], cdr].concat())
    })
}

libfuzzer_sys::fuzz_target!(init: zerolane_fuzz::seed!(seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let Some((&index, cdr)) = input.split_first() else { return };
    let ros_type = &TYPES[usize::from(index) % TYPES.len()];
    let Ok(found) = fuzzing::from_ros(ros_type, cdr) else { return };
    assert!(found.3.len() <= cdr.len());
    // A struct is passed on unread.
    assert!(matches!(found.2, AnyMessage::Encoded(_)) || ros_type.schema().unwrap().decode(cdr).is_ok());
    containers::check(&found);
}
