//! Points, poses and their rates. A covariance is over x, y, z and the rotations about them.

use super::std_msgs::Header;

package! {
    "geometry_msgs/msg";

    #[derive(Copy)]
    pub struct Vector3 { pub x: f64, pub y: f64, pub z: f64 }
    #[derive(Copy)]
    pub struct Point { pub x: f64, pub y: f64, pub z: f64 }
    #[derive(Copy)]
    pub struct Point32 { pub x: f32, pub y: f32, pub z: f32 }
    /// Its default is no rotation.
    #[derive(Copy)]
    pub struct Quaternion { pub x: f64, pub y: f64, pub z: f64, pub w: f64 = 1.0 }
    #[derive(Copy)]
    pub struct Pose { pub position: Point, pub orientation: Quaternion }
    #[derive(Copy)]
    pub struct Pose2D { pub x: f64, pub y: f64, pub theta: f64 }
    #[derive(Copy)]
    pub struct Transform { pub translation: Vector3, pub rotation: Quaternion }
    #[derive(Copy)]
    pub struct Twist { pub linear: Vector3, pub angular: Vector3 }
    #[derive(Copy)]
    pub struct Accel { pub linear: Vector3, pub angular: Vector3 }
    #[derive(Copy)]
    pub struct Wrench { pub force: Vector3, pub torque: Vector3 }
    pub struct Polygon { pub points: Vec<Point32> }
    pub struct PoseArray { pub header: Header, pub poses: Vec<Pose> }

    pub struct PoseWithCovariance { pub pose: Pose, pub covariance: [f64; 36] }
    pub struct TwistWithCovariance { pub twist: Twist, pub covariance: [f64; 36] }
    pub struct AccelWithCovariance { pub accel: Accel, pub covariance: [f64; 36] }

    pub struct Vector3Stamped { pub header: Header, pub vector: Vector3 }
    pub struct PointStamped { pub header: Header, pub point: Point }
    pub struct QuaternionStamped { pub header: Header, pub quaternion: Quaternion }
    pub struct PoseStamped { pub header: Header, pub pose: Pose }
    pub struct TransformStamped { pub header: Header, pub child_frame_id: String, pub transform: Transform }
    pub struct TwistStamped { pub header: Header, pub twist: Twist }
    pub struct AccelStamped { pub header: Header, pub accel: Accel }
    pub struct WrenchStamped { pub header: Header, pub wrench: Wrench }
    pub struct PolygonStamped { pub header: Header, pub polygon: Polygon }
    pub struct PoseWithCovarianceStamped { pub header: Header, pub pose: PoseWithCovariance }
    pub struct TwistWithCovarianceStamped { pub header: Header, pub twist: TwistWithCovariance }
    pub struct AccelWithCovarianceStamped { pub header: Header, pub accel: AccelWithCovariance }
}

impl Quaternion {
    /// A turn about z, in radians.
    pub fn from_yaw(yaw: f64) -> Self {
        let (z, w) = (yaw / 2.0).sin_cos();
        Self { x: 0.0, y: 0.0, z, w }
    }

    /// Its turn about z. A quaternion of zeros, which many publishers leave, has none.
    pub fn yaw(&self) -> f64 {
        let Self { x, y, z, w } = *self;
        (2.0 * (w * z + x * y)).atan2(w * w + x * x - y * y - z * z)
    }
}
