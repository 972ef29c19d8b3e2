//! Detections in pictures and in space, as in vision_msgs 4.

use super::geometry_msgs::{Pose, PoseWithCovariance, Vector3};
use super::std_msgs::Header;

package! {
    "vision_msgs/msg";

    pub struct ObjectHypothesis { pub class_id: String, pub score: f64 }
    pub struct ObjectHypothesisWithPose { pub hypothesis: ObjectHypothesis, pub pose: PoseWithCovariance }
    pub struct Classification { pub header: Header, pub results: Vec<ObjectHypothesis> }

    #[derive(Copy)]
    pub struct Point2D { pub x: f64, pub y: f64 }
    #[derive(Copy)]
    pub struct Pose2D { pub position: Point2D, pub theta: f64 }
    /// In pixels.
    #[derive(Copy)]
    pub struct BoundingBox2D { pub center: Pose2D, pub size_x: f64, pub size_y: f64 }
    pub struct Detection2D { pub header: Header, pub results: Vec<ObjectHypothesisWithPose>, pub bbox: BoundingBox2D, pub id: String }
    pub struct Detection2DArray { pub header: Header, pub detections: Vec<Detection2D> }

    #[derive(Copy)]
    pub struct BoundingBox3D { pub center: Pose, pub size: Vector3 }
    pub struct Detection3D { pub header: Header, pub results: Vec<ObjectHypothesisWithPose>, pub bbox: BoundingBox3D, pub id: String }
    pub struct Detection3DArray { pub header: Header, pub detections: Vec<Detection3D> }
}
