//! The action `NavigateToPose` and the service `IsPathValid`, after Nav2's, in the package `zerolane_msgs`.

use super::builtin_interfaces::Duration;
use super::geometry_msgs::PoseStamped;
use super::nav_msgs::Path;
use crate::message::{Action, named_enum};

package! {
    "zerolane_msgs/msg";

    pub struct NavigateToPoseGoal { pub pose: PoseStamped, pub behavior_tree: String }

    pub struct NavigateToPoseFeedback {
        pub current_pose: PoseStamped,
        pub navigation_time: Duration,
        pub estimated_time_remaining: Duration,
        pub number_of_recoveries: i16,
        pub distance_remaining: f32,
    }

    /// [`ErrorArea::of`] says where a code comes from.
    pub struct NavigateToPoseResult { pub error_code: u16, pub error_msg: String }

    pub struct IsPathValidRequest { pub path: Path }

    /// An error means that the path could not be judged.
    pub struct IsPathValidResponse {
        pub is_valid: bool,
        pub invalid_pose_indices: Vec<i32>,
        pub error_code: u16,
        pub error_msg: String,
    }
}

/// Drives to a pose.
#[derive(Debug)]
pub enum NavigateToPose {}

impl Action for NavigateToPose {
    type Goal = NavigateToPoseGoal;
    type Feedback = NavigateToPoseFeedback;
    type Result = NavigateToPoseResult;
}

named_enum! {
    /// The part of a robot that an error code comes from. Each has the thousand codes from its own number on.
    #[repr(u16)]
    pub enum ErrorArea: "error area" {
        /// Only the code 0.
        Ok = "ok" = 0,
        Control = "control" = 1000,
        Localisation = "localisation" = 3000,
        Recovery = "recovery" = 4000,
        Planning = "planning" = 6000,
        Map = "map" = 7000,
        Routing = "routing" = 8000,
        Task = "task" = 9000,
    }
}

impl ErrorArea {
    /// `None` for a code in none of the ranges.
    pub fn of(code: u16) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|&area| area as u16 == code / 1000 * 1000 && (area != Self::Ok || code == 0))
    }

    /// The code with that number within the area: `None` from 1000 on, and for `Ok` from 1 on.
    pub fn code(self, number: u16) -> Option<u16> {
        (self as u16).checked_add(number).filter(|&code| Self::of(code) == Some(self))
    }
}
