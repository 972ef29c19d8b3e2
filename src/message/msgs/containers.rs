//! What the containers that ROS 2 has no type for go as, in the package `zerolane_msgs`. `ros/zerolane_msgs` has its `.msg` files.

use super::std_msgs::Header;

package! {
    "zerolane_msgs/msg";

    pub struct RawData { pub header: Header, pub data: Vec<u8> }

    /// With no strides it is dense, and with a scale of 0 it is not quantised.
    pub struct Tensor {
        pub header: Header,
        pub dtype: String,
        pub shape: Vec<u64>,
        pub strides: Vec<i64>,
        pub offset: u64,
        pub name: String,
        pub model_id: String,
        pub layout: String,
        pub scale: f64,
        pub zero_point: i64,
        pub data: Vec<u8>,
    }

    pub struct AudioFrame {
        pub header: Header,
        pub format: String,
        pub planar: bool,
        pub rate: u32,
        pub channels: u32,
        pub samples: u32,
        pub codec: String,
        pub language: String,
        pub data: Vec<u8>,
    }

    /// Any other.
    pub struct Container { pub header: Header, pub type_name: String, pub byte_form: Vec<u8> }

    /// A message of an endpoint with `key=`.
    pub struct Sealed { pub stream: [u8; 16], pub counter: u64, pub time: i64, pub data: Vec<u8> }
}
