//! The transforms between coordinate frames.

use super::geometry_msgs::TransformStamped;

package! {
    "tf2_msgs/msg";

    pub struct TFMessage { pub transforms: Vec<TransformStamped> }
}
