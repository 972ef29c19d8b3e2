//! A robot that offers the action `NavigateToPose` and the service `IsPathValid`, and a program that uses both.
//!
//! `cargo run --example navigate` runs the two on threads. With `robot` or `operator` it runs one, for two terminals.

use std::time::Duration;

use zerolane::msgs::geometry_msgs::{Point, Pose, PoseStamped};
use zerolane::msgs::nav_msgs::Path;
use zerolane::msgs::navigation::*;
use zerolane::{
    ActionClient, ActionServer, Cdr, Client, DType, Goal, GoalStatus, Occupancy, OccupancyGrid, Owned,
    Progress, Result, Server,
};

const PATIENCE: Duration = Duration::from_secs(30);

/// Ten metres square, with a wall across it at x = 6.
fn map() -> Result<Owned<OccupancyGrid>> {
    let mut map = Owned::new(OccupancyGrid::new(100, 100, DType::I8, 0.1))?;
    (0..100).try_for_each(|row| map.edit().set(60, row, 100))?;
    Ok(map)
}

fn is_free(map: &Owned<OccupancyGrid>, point: Point) -> bool {
    map.occupancy(map.read().value_at(point.x, point.y)) == Occupancy::Free
}

fn at(x: f64) -> PoseStamped {
    PoseStamped {
        pose: Pose { position: Point { x, y: 5.0, z: 0.0 }, ..Pose::default() },
        ..PoseStamped::default()
    }
}

fn judge_paths() -> Result<()> {
    let (map, mut server) =
        (map()?, Server::<Cdr<IsPathValidRequest>, Cdr<IsPathValidResponse>>::new("is_path_valid")?);
    loop {
        let request = server.recv()?;
        let poses = request.decode()?.path.poses;
        let blocked: Vec<_> = (0..)
            .zip(poses)
            .filter(|(_, pose)| !is_free(&map, pose.pose.position))
            .map(|(index, _)| index)
            .collect();
        request.answer(&IsPathValidResponse {
            is_valid: blocked.is_empty(),
            invalid_pose_indices: blocked,
            ..Default::default()
        })?;
    }
}

fn drive(map: &Owned<OccupancyGrid>, x: &mut f64, mut goal: Goal<NavigateToPose>) -> Result<()> {
    let target = goal.pose.pose.position.x;
    while (target - *x).abs() > 1e-6 {
        let next = *x + (target - *x).clamp(-0.1, 0.1);
        if goal.is_canceled()? {
            return goal.finish(GoalStatus::Canceled, NavigateToPoseResult::default());
        }
        if !is_free(map, at(next).pose.position) {
            let (error_code, error_msg) = (ErrorArea::Planning as u16 + 1, "a wall is in the way".into());
            return goal.finish(GoalStatus::Aborted, NavigateToPoseResult { error_code, error_msg });
        }
        *x = next;
        let distance_remaining = (target - *x).abs() as f32;
        goal.feedback(&NavigateToPoseFeedback {
            current_pose: at(*x),
            distance_remaining,
            ..Default::default()
        })?;
        std::thread::sleep(Duration::from_millis(10));
    }
    goal.finish(GoalStatus::Succeeded, NavigateToPoseResult::default())
}

fn robot() -> Result<()> {
    std::thread::spawn(|| judge_paths().inspect_err(|error| eprintln!("{error}")));
    let (map, mut server, mut x) = (map()?, ActionServer::<NavigateToPose>::new("navigate_to_pose")?, 0.05);
    loop {
        drive(&map, &mut x, server.recv()?)?;
    }
}

fn operator() -> Result<()> {
    let mut judge = Client::<Cdr<IsPathValidRequest>, Cdr<IsPathValidResponse>>::new("is_path_valid")?;
    judge.wait_for_server(PATIENCE)?;
    let path = Path { poses: vec![at(1.0), at(6.05), at(8.0)], ..Path::default() };
    println!("blocked poses: {:?}", judge.ask(&IsPathValidRequest { path }, PATIENCE)?.invalid_pose_indices);

    let navigator = ActionClient::<NavigateToPose>::new("navigate_to_pose")?;
    for (x, give_up_within) in [(3.0, 0.0), (0.5, 2.0), (9.0, 0.0)] {
        let mut goal = navigator.send(&NavigateToPoseGoal { pose: at(x), ..Default::default() }, PATIENCE)?;
        let end = loop {
            match goal.next(PATIENCE)? {
                Progress::Feedback(now) if now.distance_remaining < give_up_within => goal.cancel()?,
                Progress::Feedback(_) => {}
                Progress::Finished(end) => break end,
            }
        };
        println!("to x = {x}: {}, code {} {}", end.status, end.result.error_code, end.result.error_msg);
    }
    Ok(())
}

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("robot") => robot(),
        Some("operator") => operator(),
        _ => {
            std::thread::spawn(|| robot().inspect_err(|error| eprintln!("{error}")));
            operator()
        }
    }
}
