//! Solids and meshes.

use super::geometry_msgs::{Point, Polygon};
use crate::message::Bounded;

package! {
    "shape_msgs/msg";

    /// The constants after the five types say which dimension is which.
    pub struct SolidPrimitive { pub r#type: u8, pub dimensions: Bounded<f64, 3>, pub polygon: Polygon } + const {
        BOX: u8 = 1, SPHERE: u8 = 2, CYLINDER: u8 = 3, CONE: u8 = 4, PRISM: u8 = 5,
        BOX_X: u8 = 0, BOX_Y: u8 = 1, BOX_Z: u8 = 2, SPHERE_RADIUS: u8 = 0, CYLINDER_HEIGHT: u8 = 0, CYLINDER_RADIUS: u8 = 1,
        CONE_HEIGHT: u8 = 0, CONE_RADIUS: u8 = 1, PRISM_HEIGHT: u8 = 0,
    }

    /// `ax + by + cz + d = 0`.
    pub struct Plane { pub coef: [f64; 4] }
    pub struct MeshTriangle { pub vertex_indices: [u32; 3] }
    pub struct Mesh { pub triangles: Vec<MeshTriangle>, pub vertices: Vec<Point> }
}
