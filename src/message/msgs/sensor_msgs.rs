//! What sensors report. Within zerolane, pictures and clouds travel as [containers](crate::CameraFrame), without a copy.

use super::geometry_msgs::{Quaternion, Vector3};
use super::std_msgs::Header;

package! {
    "sensor_msgs/msg";

    pub struct RegionOfInterest { pub x_offset: u32, pub y_offset: u32, pub height: u32, pub width: u32, pub do_rectify: bool }

    pub struct CameraInfo {
        pub header: Header,
        pub height: u32,
        pub width: u32,
        pub distortion_model: String,
        /// The distortion's coefficients.
        pub d: Vec<f64>,
        /// The intrinsic matrix.
        pub k: [f64; 9],
        /// The rectifying rotation.
        pub r: [f64; 9],
        /// The projection, 3 by 4.
        pub p: [f64; 12],
        pub binning_x: u32,
        pub binning_y: u32,
        pub roi: RegionOfInterest,
    }

    pub struct Imu {
        pub header: Header,
        pub orientation: Quaternion,
        pub orientation_covariance: [f64; 9],
        pub angular_velocity: Vector3,
        pub angular_velocity_covariance: [f64; 9],
        pub linear_acceleration: Vector3,
        pub linear_acceleration_covariance: [f64; 9],
    }

    pub struct LaserScan {
        pub header: Header,
        pub angle_min: f32,
        pub angle_max: f32,
        pub angle_increment: f32,
        pub time_increment: f32,
        pub scan_time: f32,
        pub range_min: f32,
        pub range_max: f32,
        pub ranges: Vec<f32>,
        pub intensities: Vec<f32>,
    }

    pub struct JointState {
        pub header: Header,
        pub name: Vec<String>,
        pub position: Vec<f64>,
        pub velocity: Vec<f64>,
        pub effort: Vec<f64>,
    }

    pub struct NavSatStatus { pub status: i8 = -2, pub service: u16 } + const {
        STATUS_UNKNOWN: i8 = -2, STATUS_NO_FIX: i8 = -1, STATUS_FIX: i8 = 0, STATUS_SBAS_FIX: i8 = 1, STATUS_GBAS_FIX: i8 = 2,
        SERVICE_UNKNOWN: u16 = 0, SERVICE_GPS: u16 = 1, SERVICE_GLONASS: u16 = 2, SERVICE_COMPASS: u16 = 4,
        SERVICE_GALILEO: u16 = 8,
    }

    pub struct NavSatFix {
        pub header: Header,
        pub status: NavSatStatus,
        /// In degrees, as is the next.
        pub latitude: f64,
        pub longitude: f64,
        pub altitude: f64,
        pub position_covariance: [f64; 9],
        pub position_covariance_type: u8,
    } + const {
        COVARIANCE_TYPE_UNKNOWN: u8 = 0, COVARIANCE_TYPE_APPROXIMATED: u8 = 1, COVARIANCE_TYPE_DIAGONAL_KNOWN: u8 = 2,
        COVARIANCE_TYPE_KNOWN: u8 = 3,
    }

    pub struct Image {
        pub header: Header,
        pub height: u32,
        pub width: u32,
        pub encoding: String,
        pub is_bigendian: u8,
        pub step: u32,
        pub data: Vec<u8>,
    }

    pub struct CompressedImage { pub header: Header, pub format: String, pub data: Vec<u8> }

    pub struct PointField { pub name: String, pub offset: u32, pub datatype: u8, pub count: u32 } + const {
        INT8: u8 = 1, UINT8: u8 = 2, INT16: u8 = 3, UINT16: u8 = 4, INT32: u8 = 5, UINT32: u8 = 6, FLOAT32: u8 = 7, FLOAT64: u8 = 8,
    }

    pub struct PointCloud2 {
        pub header: Header,
        pub height: u32,
        pub width: u32,
        pub fields: Vec<PointField>,
        pub is_bigendian: bool,
        pub point_step: u32,
        pub row_step: u32,
        pub data: Vec<u8>,
        pub is_dense: bool,
    }
}
