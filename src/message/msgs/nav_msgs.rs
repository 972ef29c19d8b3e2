//! Odometry, paths and maps.

use super::builtin_interfaces::Time;
use super::geometry_msgs::{Pose, PoseStamped, PoseWithCovariance, TwistWithCovariance};
use super::std_msgs::Header;

package! {
    "nav_msgs/msg";

    /// The pose is in the header's frame, and the twist in the child's.
    pub struct Odometry {
        pub header: Header,
        pub child_frame_id: String,
        pub pose: PoseWithCovariance,
        pub twist: TwistWithCovariance,
    }

    pub struct Path { pub header: Header, pub poses: Vec<PoseStamped> }
    pub struct MapMetaData { pub map_load_time: Time, pub resolution: f32, pub width: u32, pub height: u32, pub origin: Pose }
    pub struct OccupancyGrid { pub header: Header, pub info: MapMetaData, pub data: Vec<i8> }
}
