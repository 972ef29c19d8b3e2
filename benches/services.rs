//! A request and its reply beside a one-way message, between two processes. The two take turns.

mod common;

use std::time::{Duration, Instant};

use anyhow::Result;
use zerolane::{Client, Publisher, RawData, Server, Subscriber};

use self::common::peer::{self, Peer};
use self::common::{pin, times::percentile_us, two_cores};

const TURNS: usize = 20;
const CASES: [(bool, usize); 4] = [(true, 64), (true, 6_220_800), (false, 64), (false, 6_220_800)];

/// Longer than a reader spins before it sleeps.
const THINK: Duration = Duration::from_micros(50);

fn rounds(polls: bool) -> usize {
    if polls { 5000 } else { 200 }
}

fn spin<T>(mut take: impl FnMut() -> zerolane::Result<Option<T>>) -> zerolane::Result<T> {
    loop {
        if let Some(taken) = take()? {
            return Ok(taken);
        }
    }
}

fn answer(topic: &str) -> Result<()> {
    peer::end_with_parent();
    let mut server = Server::<RawData, RawData>::new(topic)?;
    let (mut pings, pongs) =
        (Subscriber::<RawData>::new(format!("{topic}/ping"))?, Publisher::new(format!("{topic}/pong"))?);
    pin(two_cores()?[1]).and_then(|()| peer::tell(&()))?;
    for (polls, _) in CASES.into_iter().flat_map(|case| [case; TURNS]) {
        for _ in 0..rounds(polls) {
            let ping = if polls { spin(|| pings.try_recv()) } else { pings.recv() }?;
            let mut pong = pongs.loan(*ping)?;
            pong.bytes_mut()?[..64].copy_from_slice(&ping.bytes()?[..64]);
            pong.publish()?;
        }
        for _ in 0..rounds(polls) {
            let request = if polls { spin(|| server.try_recv()) } else { server.recv() }?;
            let mut reply = request.loan(**request)?;
            reply.bytes_mut()?[..64].copy_from_slice(&request.bytes()?[..64]);
            request.reply(reply)?;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    match std::env::args().collect::<Vec<_>>().as_slice() {
        [_, role, topic] if role == "answer" => return answer(topic),
        _ if !common::is_asked_for() => return Ok(()),
        _ => {}
    }
    let topic = peer::private_topic("services");
    let mut client = Client::<RawData, RawData>::new(&topic)?;
    let (pings, mut pongs) =
        (Publisher::new(format!("{topic}/ping"))?, Subscriber::<RawData>::new(format!("{topic}/pong"))?);
    let mut server = Peer::start(["answer", &topic])?;
    server.answer::<()>().and_then(|()| pin(two_cores()?[0]))?;
    for (polls, len) in CASES {
        let mut times = [Vec::new(), Vec::new()];
        for (calls, round) in
            (0..2 * TURNS).flat_map(|turn| (0..rounds(polls)).map(move |round| (turn % 2 == 1, round)))
        {
            if !polls {
                std::thread::sleep(THINK);
            }
            let start = Instant::now();
            let mut loan =
                if calls { client.loan(RawData::new(len)) } else { pings.loan(RawData::new(len)) }?;
            loan.bytes_mut()?[..64].fill(round as u8);
            let back = match (calls, polls) {
                (true, true) => client.send(loan).and_then(|ticket| spin(|| client.try_reply(ticket)))?,
                (true, false) => client.call(loan, Duration::from_secs(5))?,
                (false, true) => (loan.publish()?, spin(|| pongs.try_recv())?).1,
                (false, false) => (loan.publish()?, pongs.recv()?).1,
            };
            anyhow::ensure!(back.bytes()?[63] == round as u8, "a wrong byte came back");
            times[usize::from(calls)].push(start.elapsed().as_nanos() as i64);
        }
        let (one_way, call) = (percentile_us(&mut times[0], 50) / 2.0, percentile_us(&mut times[1], 50));
        let reader = if polls { "polling" } else { "sleeping" };
        println!(
            "{reader:<8} {len:>8} B: one way {one_way:.3} µs, request and reply {call:.3} µs, {:.2}x",
            call / one_way
        );
    }
    Ok(())
}
