//! Headers, colours and single values.

use std::string::String as Text;

use super::builtin_interfaces::Time;

package! {
    "std_msgs/msg";

    pub struct Header { pub stamp: Time, pub frame_id: Text }
    pub struct Empty {}
    pub struct String { pub data: Text }
    pub struct Bool { pub data: bool }
    pub struct Int8 { pub data: i8 }
    pub struct Int16 { pub data: i16 }
    pub struct Int32 { pub data: i32 }
    pub struct Int64 { pub data: i64 }
    pub struct UInt8 { pub data: u8 }
    pub struct UInt16 { pub data: u16 }
    pub struct UInt32 { pub data: u32 }
    pub struct UInt64 { pub data: u64 }
    pub struct Float32 { pub data: f32 }
    pub struct Float64 { pub data: f64 }
    #[derive(Copy)]
    pub struct ColorRGBA { pub r: f32, pub g: f32, pub b: f32, pub a: f32 }

    pub struct MultiArrayDimension { pub label: Text, pub size: u32, pub stride: u32 }
    pub struct MultiArrayLayout { pub dim: Vec<MultiArrayDimension>, pub data_offset: u32 }
    pub struct UInt8MultiArray { pub layout: MultiArrayLayout, pub data: Vec<u8> }
    pub struct Int32MultiArray { pub layout: MultiArrayLayout, pub data: Vec<i32> }
    pub struct Float32MultiArray { pub layout: MultiArrayLayout, pub data: Vec<f32> }
    pub struct Float64MultiArray { pub layout: MultiArrayLayout, pub data: Vec<f64> }
}
