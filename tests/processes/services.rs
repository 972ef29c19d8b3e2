//! Services, values and actions between processes.

use std::time::Duration;

use futures_lite::future::block_on;
use zerolane::msgs::navigation::*;
use zerolane::msgs::std_msgs::Int32;
use zerolane::*;

use crate::harness::*;
use crate::rig::*;

tests! {
    payloads_travel_both_ways_without_a_copy: [ALL],
    deferred_replies_find_their_requests: [HOST],
    a_refused_or_dropped_request_is_an_error: [HOST],
    the_servers_death_is_a_prompt_error: [HOST],
    a_late_reply_is_not_taken_for_the_next: [HOST],
    clients_neither_hold_a_server_up_nor_leave_memory_behind: [HOST],
    a_getter_has_the_latest_value_even_if_it_comes_late: [ALL],
    a_goal_has_feedback_and_a_result_and_can_be_canceled: [HOST],
    either_sides_death_ends_a_goal: [HOST],
}

type Numbers = Client<Cdr<Int32>, Cdr<Int32>>;
type NumberServer = Server<Cdr<Int32>, Cdr<Int32>>;

fn number(data: i32) -> Int32 {
    Int32 { data }
}

fn connect(server: fn()) -> (Peer, Numbers) {
    let (server, client) = (Peer::start(server), Numbers::new("test").unwrap());
    client.wait_for_server(LONG).unwrap();
    (server, client)
}

fn send(client: &mut Numbers, data: i32) -> Ticket {
    client.send(client.requests().encode(&number(data)).unwrap()).unwrap()
}

/// Doubles numbers. It refuses 1, drops 2, and keeps 3 for ever.
fn doubler() {
    let (mut server, mut kept) = (NumberServer::new("test").unwrap(), Vec::new());
    loop {
        let request = block_on(server.recv_async()).unwrap();
        match request.decode().unwrap().data {
            1 => request.fail("\x1bodd").unwrap(),
            2 => {}
            3 => {
                kept.push(request.into_parts().1);
                println!("kept");
            }
            data => request.answer(&number(2 * data)).unwrap(),
        }
    }
}

fn payloads_travel_both_ways_without_a_copy() {
    let server = Peer::start(|| {
        let (mut rig, mut server) = (Rig::new(), Server::<RawData, RawData>::new("test?copy=never").unwrap());
        for number in 0..20 {
            let request = server.recv().unwrap();
            rig.check(&request, number);
            let mut reply = request.loan_on(&rig.stream, rig.message()).unwrap();
            rig.delay(15);
            rig.pattern.draw(&mut reply, 100 + number).unwrap();
            request.reply(reply).unwrap();
        }
        rig.assert_right();
    });
    let (mut rig, mut client) = (Rig::new(), Client::<RawData, RawData>::new("test?copy=never").unwrap());
    client.wait_for_server(LONG).unwrap();
    for number in 0..20 {
        let mut request = rig.loan(client.requests(), number);
        request.set_time_meas(42);
        let location = request.location();
        let reply = if number % 2 == 0 {
            block_on(client.call_async(request, LONG))
        } else {
            client.call(request, LONG)
        }
        .unwrap();
        assert_eq!((reply.header().seq, reply.header().time_meas, reply.location()), (number, 42, location));
        rig.check(&reply, 100 + number);
    }
    rig.assert_right();
    server.join();
}

fn deferred_replies_find_their_requests() {
    let (_server, first) = connect(|| {
        let mut server = NumberServer::new("test").unwrap();
        let later = (0..128)
            .map(|_| server.recv().unwrap().into_parts())
            .map(|(sample, responder)| (sample.decode().unwrap(), responder));
        let later: Vec<_> = later.collect();
        let answer =
            |(asked, responder): (Int32, Responder<_>)| responder.answer(&number(-asked.data)).unwrap();
        std::thread::spawn(move || later.into_iter().rev().for_each(answer)).join().unwrap();
        await_parent();
    });
    let mut clients = [first, Numbers::new("test").unwrap()];
    let tickets: Vec<_> = (0..128).map(|data| send(&mut clients[data as usize % 2], data)).collect();
    assert_fails(clients[0].ask(&number(0), LONG), &["64 requests await"]);
    for (data, ticket) in (0..).zip(&tickets) {
        assert_eq!(clients[data as usize % 2].reply(*ticket, LONG).unwrap().decode().unwrap().data, -data);
    }
    assert_fails(clients[0].reply(tickets[0], LONG), &["has been used"]);
}

fn a_refused_or_dropped_request_is_an_error() {
    assert_fails(Numbers::new("test").unwrap().ask(&number(0), LONG), &["there is no server"]);
    assert_fails(Numbers::new("test?qos=sensor"), &["never dropped"]);
    let (_server, mut client) = connect(doubler);
    assert_fails(client.ask(&number(1), LONG), &["the call to test failed: \\u{1b}odd"]);
    assert_fails(block_on(client.ask_async(&number(2), LONG)), &["dropped the request"]);
    assert_fails(
        client.ask(&number(3), Duration::from_millis(30)),
        &["timed out after 30ms waiting for a reply"],
    );
    assert_fails(
        block_on(client.ask_async(&number(3), Duration::from_millis(30))),
        &["timed out after 30ms"],
    );
    assert_eq!(client.ask(&number(4), LONG).unwrap().data, 8);

    let mut confused = Client::<Cdr<Int32>, RawData>::new("test").unwrap();
    assert_fails(Client::<RawData, RawData>::new("test"), &["publishes RawData"]);
    let second = NumberServer::new("test").unwrap();
    assert_fails(
        confused.call(confused.requests().encode(&number(4)).unwrap(), LONG),
        &["there are 2 servers"],
    );
    drop(second);
}

fn the_servers_death_is_a_prompt_error() {
    for asynchronous in [false, true] {
        let (mut server, mut client) = connect(doubler);
        let restarter = std::thread::spawn(move || {
            server.expect("kept");
            server.kill();
            Peer::start(doubler)
        });
        let outcome = if asynchronous {
            block_on(client.ask_async(&number(3), Duration::MAX))
        } else {
            client.ask(&number(3), Duration::MAX)
        };
        assert_fails(outcome, &["the server ended before it replied"]);
        let _successor = restarter.join().unwrap();
        client.wait_for_server(LONG).unwrap();
        assert_eq!(client.ask(&number(5), LONG).unwrap().data, 10);
    }
}

fn a_late_reply_is_not_taken_for_the_next() {
    let (server, mut client) = connect(doubler);
    server.pause();
    assert!(client.ask(&number(10), Duration::from_millis(5)).unwrap_err().is_timeout());
    server.signal(rustix::process::Signal::CONT);
    assert_eq!(client.ask(&number(20), LONG).unwrap().data, 40);
}

fn clients_neither_hold_a_server_up_nor_leave_memory_behind() {
    let (server, mut deaf) = connect(doubler);
    for data in 4..1000 {
        let ticket = send(&mut deaf, data);
        deaf.forget(ticket);
    }
    let fds = || std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
    let call = || assert_eq!(Numbers::new("test").unwrap().ask(&number(7), LONG).unwrap().data, 14);
    call();
    let before = fds();
    (0..100).for_each(|_| call());
    eventually(|| (call(), fds() <= before + 10).1);
}

fn a_getter_has_the_latest_value_even_if_it_comes_late() {
    let mut early = Getter::<RawData>::new("test").unwrap();
    assert!(early.get().unwrap().is_none());
    let mut setter = Peer::ready(|| {
        let (rig, setter) = (Rig::new(), Setter::new("test").unwrap());
        (0..40).for_each(|number| rig.send(&setter, number));
        rig.stream.iter().for_each(|stream| stream.synchronize().unwrap());
        println!("ready");
        await_parent();
        rig.send(&setter, 40);
    });
    let (mut rig, mut late) = (Rig::new(), Getter::<RawData>::new("test").unwrap());
    for getter in [&mut early, &mut late] {
        eventually(|| getter.get().unwrap().is_some_and(|value| value.header().seq == 39));
        rig.check(getter.get().unwrap().unwrap(), 39);
        assert!(getter.changed(Duration::from_millis(5)).unwrap_err().is_timeout());
    }
    let (told, changes) = std::sync::mpsc::channel();
    let _listener = early.on_change(move |value| told.send(value.unwrap().header().seq).unwrap()).unwrap();
    setter.say("set");
    rig.check(block_on(late.changed_async()).unwrap(), 40);
    setter.join();
    rig.check(late.get().unwrap().unwrap(), 40);
    assert_eq!(changes.recv_timeout(LONG), Ok(40));
    rig.assert_right();
}

/// Counts to as many metres as the goal's x, or with none until it is canceled.
fn navigator() {
    let mut server = ActionServer::<NavigateToPose>::new("test").unwrap();
    loop {
        let mut goal = server.recv().unwrap();
        std::thread::spawn(move || {
            let (metres, at) = (goal.pose.pose.position.x as i16, |number_of_recoveries| {
                NavigateToPoseFeedback { number_of_recoveries, ..Default::default() }
            });
            (0..metres.max(1)).for_each(|step| goal.feedback(&at(step)).unwrap());
            if metres > 0 {
                return goal.finish(GoalStatus::Succeeded, Default::default()).unwrap();
            }
            eventually(|| goal.is_canceled().unwrap());
            println!("canceled");
            goal.finish(
                GoalStatus::Canceled,
                NavigateToPoseResult { error_code: 9001, error_msg: "as asked".into() },
            )
            .unwrap();
        });
    }
}

fn goal(metres: f64) -> GoalHandle<NavigateToPose> {
    let mut goal = NavigateToPoseGoal::default();
    goal.pose.pose.position.x = metres;
    ActionClient::new("test").unwrap().send(&goal, LONG).unwrap()
}

fn a_goal_has_feedback_and_a_result_and_can_be_canceled() {
    let _server = Peer::start(navigator);
    let (mut endless, mut short) = (goal(0.0), goal(100.0));
    for step in 0..100 {
        assert!(
            matches!(short.next(LONG).unwrap(), Progress::Feedback(now) if now.number_of_recoveries == step)
        );
    }
    assert!(matches!(
        short.next(LONG).unwrap(),
        Progress::Finished(Finished { status: GoalStatus::Succeeded, .. })
    ));
    assert!(endless.wait(Duration::from_millis(20)).unwrap_err().is_timeout());
    (0..5).for_each(|_| endless.cancel().unwrap());
    let end = endless.wait(LONG).unwrap();
    assert_eq!(
        (end.status, ErrorArea::of(end.result.error_code)),
        (GoalStatus::Canceled, Some(ErrorArea::Task))
    );
}

fn either_sides_death_ends_a_goal() {
    let mut server = Peer::start(navigator);
    Peer::ready(|| {
        let mut endless = goal(0.0);
        endless.next(LONG).unwrap();
        println!("ready");
        await_parent();
    })
    .kill();
    server.expect("canceled");
    let mut endless = goal(0.0);
    endless.next(LONG).unwrap();
    server.kill();
    assert_fails(endless.next(Duration::MAX).map(drop), &["the server ended"]);
}
