//! Nothing that a client sends may panic a node.

use std::sync::Arc;

use bytes::Bytes;
use fabriq_core::{
    AccessKey, Config, Input, Node, Now, Output, Tuning, formats,
    peer::{Deliver, Frame, FrameHead, Relayed},
};
use fabriq_protocol::{
    CATALOG, backup,
    batch::MessageRef,
    codec::Record,
    frame::Envelope,
    group::{self, Author},
    reply::{Member, Reply},
    request::*,
    schedule::{DeleteSchedule, PutSchedule, Schedule},
    search::{Amend, Amendment, Bookmark, Filter, Find, Pick, Position},
    settings::{Setting, Subscription},
    table::{self, WriteRef},
    topic::{self, Intent, Layout},
};
use fabriq_sim::{disk::ModelDisk, sized};
use fastrand::Rng;

/// Mostly small, so that it names something that exists, and sometimes extreme.
fn number(rng: &mut Rng) -> u64 {
    match rng.u8(..12) {
        0 => u64::MAX,
        1 => rng.u64(..) >> rng.u8(..64),
        _ => rng.u64(..6),
    }
}

fn name(rng: &mut Rng) -> String {
    ["a", "a", "b", "c", "t", "", "../é", "t.changes"][rng.usize(..8)].to_owned()
}

fn batch(count: usize, rng: &mut Rng) -> Bytes {
    let mut bytes = Vec::new();
    for _ in 0..count {
        let label = |rng: &mut Rng| [None, None, Some("x"), Some("y")][rng.usize(..4)];
        let key = label(rng);
        let dedup_id = label(rng);
        let delay = (rng.u8(..5) == 0).then(|| number(rng));
        MessageRef {
            body: &[0; 5000][..rng.usize(..2) * 5000],
            key,
            dedup_id,
            tenant: label(rng),
            delay,
            priority: rng.u8(..4).saturating_sub(1),
            headers: Vec::new(),
        }
        .write(&mut bytes);
    }
    bytes.into()
}

fn ranges(rng: &mut Rng) -> Vec<(u64, u64)> {
    (0..rng.u8(..4)).map(|_| (number(rng), number(rng))).collect()
}

fn writes(rng: &mut Rng) -> Bytes {
    let mut bytes = Vec::new();
    for _ in 0..rng.u8(..4) {
        let mut some = |odds| (rng.u8(..4) < odds).then(|| number(rng));
        let write = WriteRef {
            is_clock: true,
            is_touch: some(1).is_some(),
            value: some(3).map(|_| &b"v"[..]),
            version: some(1),
            time: some(1).unwrap_or(0),
            life: some(2).unwrap_or(0),
            index: some(3),
        };
        MessageRef { body: &write.encode(), key: Some(&rng.u8(..5).to_string()), ..MessageRef::default() }
            .write(&mut bytes);
    }
    bytes.into()
}

fn change(rng: &mut Rng) -> Change {
    let setting = |rng: &mut Rng| Setting {
        key: rng.u16(..22),
        number: number(rng).wrapping_mul([1, 200_000][rng.usize(..2)]),
        text: name(rng),
    };
    let table = || "t".to_owned();
    match rng.u8(..23) {
        21 => {
            let schedule = Schedule {
                name: name(rng),
                cron: ["* * * * * *", "0 0 29 2 *", "", "*/0 * * * *"][rng.usize(..4)].into(),
                time_zone: ["UTC", "Pacific/Apia", "../x"][rng.usize(..3)].into(),
                target: name(rng),
                body: Vec::new(),
                key: rng.bool().then(|| name(rng)),
                priority: rng.u8(..),
                headers: Vec::from_iter(rng.bool().then(|| (name(rng), Vec::new()))),
            };
            PutSchedule { schedule, may_replace: rng.bool() }.into()
        }
        22 => DeleteSchedule { name: name(rng) }.into(),
        14 | 15 => table::CreateTable { name: table(), kind: String::new() }.into(),
        16 => table::DeleteTable { name: name(rng) }.into(),
        17 | 18 => table::AddWatches {
            table: table(),
            watches: vec![table::NewWatch {
                name: name(rng),
                target: name(rng),
                definition: Vec::new(),
                ranges: ranges(rng),
            }],
        }
        .into(),
        19 => table::EndWatches {
            table: table(),
            name: rng.bool().then(|| name(rng)),
            ids: vec![number(rng)],
            note: name(rng),
        }
        .into(),
        20 => table::ForgetWatches { table: table(), ids: vec![number(rng)] }.into(),
        0..4 => CreateQueue { name: name(rng), settings: Vec::new() }.into(),
        4..9 => SetQueue { name: name(rng), settings: (0..rng.u8(..3)).map(|_| setting(rng)).collect() }.into(),
        9 => PurgeQueue { name: name(rng) }.into(),
        10 => DeleteQueue { name: name(rng) }.into(),
        11 => CreateTopic { name: "t".into() }.into(),
        12 => {
            Subscribe { topic: name(rng), subscription: Subscription { queue: name(rng), filter: Vec::new() } }.into()
        }
        _ => Remove { node: number(rng) }.into(),
    }
}

fn about_topics(rng: &mut Rng, step: u64, session: u64) -> Request {
    let partition = topic::Partition { name: name(rng), topic: number(rng) as u32, number: number(rng) as u16 % 3 };
    let some = |rng: &mut Rng| rng.bool().then(|| number(rng));
    match rng.u8(..11) {
        0 => {
            let put = topic::PutTopic {
                name: name(rng),
                intent: Intent::Ensure,
                retention: some(rng).map(|seconds| seconds.saturating_mul(1_000_000)),
                max_bytes: some(rng),
                partitions: some(rng).map(|count| count as u16),
            };
            Admin { token: rng.u64(..), change: put.encode() }.into()
        }
        1 | 2 => {
            let target = Layout { topic: partition.topic, partitions: number(rng) as u16 }
                .target(&partition.name, partition.number);
            Push { session, sequence: step, in_doubt: rng.bool(), target, batch: batch(rng.usize(..6), rng) }.into()
        }
        3 => {
            let [offset, max, bytes_max] = [(); 3].map(|()| number(rng));
            topic::FetchRecords {
                partition,
                offset,
                max: max as u32,
                bytes_max: bytes_max as u32,
                wait: some(rng),
                keeps_compression: false,
            }
            .into()
        }
        4 => topic::Seek { partition, time: some(rng) }.into(),
        5 => topic::DeleteRecords { partition, before: number(rng) }.into(),
        6 => group::Attend {
            group: name(rng),
            topic: name(rng),
            reader: number(rng),
            holding: vec![(partition.number, number(rng))],
            absence: number(rng),
        }
        .into(),
        7 => {
            let offsets = vec![group::Offset {
                topic: name(rng),
                partition: partition.number,
                offset: number(rng),
                note: name(rng),
            }];
            let author =
                [Author::Operator, Author::Reader(number(rng)), Author::Coordinator(number(rng))][rng.usize(..3)];
            group::Commit { group: name(rng), author, offsets }.into()
        }
        8 => table::ReadHistory {
            table: name(rng),
            key: name(rng),
            from: (number(rng), number(rng)),
            to: number(rng),
            max: number(rng) as u32,
        }
        .into(),
        9 => table::ScanOutwards {
            table: name(rng),
            centre: [(); 2].map(|()| [0.0, -90.0, 180.0, f64::NAN][rng.usize(..4)]),
            from: some(rng).map(|cell| (cell, name(rng))),
            within: f64::from_bits(number(rng)),
            max: number(rng) as u32,
        }
        .into(),
        _ => topic::Append { partition, labels: Vec::new(), batch: vec![0xff; 3].into() }.into(),
    }
}

fn request(rng: &mut Rng, step: u64, session: u64, lease: u64, seen: &[Pick]) -> Request {
    match rng.u8(..41) {
        33.. => about_topics(rng, step, session),
        30 => FindLeases { queue: name(rng), tag: rng.u64(..3) }.into(),
        31 => FindOriginal { queue: name(rng), key: number(rng), id: name(rng) }.into(),
        32 => {
            let target = format!("{DEDUP_PREFIX}{}", name(rng));
            Push { session, sequence: step, in_doubt: false, target, batch: batch(rng.usize(..6), rng) }.into()
        }
        24..28 => Push {
            session,
            sequence: step.saturating_sub(rng.u64(..9)),
            in_doubt: rng.bool(),
            target: "@t".into(),
            batch: writes(rng),
        }
        .into(),
        28 => table::Scan {
            table: "t".into(),
            ranges: ranges(rng),
            from: (number(rng), name(rng)),
            max: number(rng) as u32,
        }
        .into(),
        29 => table::CountRows { table: name(rng) }.into(),
        0 => match rng.u8(..40) {
            0 => backup::Hold { backup: rng.u64(..2) }.into(),
            1..8 => backup::Resume { backup: rng.u64(..2) }.into(),
            8..20 => {
                let from = [b'l', b's', rng.u8(..)].into_iter().skip(rng.usize(..3)).chain(number(rng).to_be_bytes());
                backup::ReadBackup { backup: rng.u64(..2), from: from.take(rng.usize(..12)).collect() }.into()
            }
            _ => Open.into(),
        },
        1..7 => {
            Push { session, sequence: step, in_doubt: rng.bool(), target: name(rng), batch: batch(rng.usize(..6), rng) }
                .into()
        }
        7..11 => {
            let wait = rng.bool().then(|| number(rng));
            Pop {
                queue: name(rng),
                holder: number(rng),
                credit: number(rng) as u32,
                wait,
                lease: [0, 100_000, number(rng)][rng.usize(..3)],
                terms: Terms { with_successors: rng.bool(), prefetch: rng.bool(), tag: rng.u64(..3) },
                client: Default::default(),
            }
            .into()
        }
        11..16 => {
            let settlement = |rng: &mut Rng| {
                let actions = [
                    Action::Ack,
                    Action::AckAndPush(vec![name(rng); rng.usize(..3)]),
                    Action::Nack { delay: rng.bool().then(|| number(rng)), error: name(rng) },
                    Action::AckEach(name(rng)),
                    Action::Release,
                    Action::Renew(number(rng).wrapping_add(100_000)),
                    Action::Start,
                    Action::Advance(number(rng), vec![name(rng); rng.usize(..3)]),
                    Action::Hide(number(rng)),
                    Action::LeaseAgain(
                        name(rng),
                        QueuePosition { priority: rng.u16(..3), sequence: number(rng), attempt: rng.u32(..3) },
                    ),
                ];
                let lease = lease.wrapping_sub(number(rng));
                let action = actions[rng.usize(..actions.len())].clone();
                Settlement { lease, first: number(rng) as u32, count: number(rng) as u32, action }
            };
            Settle {
                settlements: (0..rng.u8(..4)).map(|_| settlement(rng)).collect(),
                outputs: batch(rng.usize(..6), rng),
            }
            .into()
        }
        16 => Credit { received: number(rng) as u32, more: number(rng) as u32 }.into(),
        17 => Stop.into(),
        18 => Cancel { holder: rng.u64(..60), keep: vec![number(rng)] }.into(),
        19 => Peek { queue: name(rng), max: number(rng) as u32 }.into(),
        20 if rng.bool() => {
            let from = Bookmark {
                position: Position { entry: number(rng), offset: rng.u32(..8), sequence: number(rng) },
                last_entry: number(rng),
            };
            Find {
                queue: name(rng),
                filter: Box::new(Filter {
                    key: rng.bool().then(|| name(rng)),
                    older_than: rng.bool().then(|| number(rng)),
                    ..Filter::default()
                }),
                id: rng.bool().then(|| (rng.u64(..=step), number(rng) as u32)),
                from: rng.bool().then_some(from),
                max: number(rng) as u32,
                with_bodies: rng.bool(),
            }
            .into()
        }
        20 => {
            let amendments = [
                Amendment::Delete,
                Amendment::Release,
                Amendment::Reschedule { delay: number(rng), at: number(rng) },
                Amendment::Move { to: name(rng), is_redrive: rng.bool(), in_key_order: rng.bool() },
                Amendment::Correct(name(rng).into()),
            ];
            let pick = |rng: &mut Rng| match rng.choice(seen) {
                Some(&pick) if rng.bool() => pick,
                Some(&pick) => Pick { count: number(rng) as u32, ..pick },
                None => Pick {
                    entry: number(rng),
                    offset: number(rng) as u32,
                    count: number(rng) as u32,
                    copy: 0,
                    sequence: number(rng),
                },
            };
            Amend {
                session,
                sequence: step,
                queue: name(rng),
                amendment: amendments[rng.usize(..amendments.len())].clone(),
                includes_leased: rng.bool(),
                picks: (0..rng.u8(..4)).map(|_| pick(rng)).collect(),
            }
            .into()
        }
        21 => Fence { catalog_version: number(rng) }.into(),
        _ => Admin { token: rng.u64(..), change: change(rng).encode() }.into(),
    }
}

/// A cluster of one node, with one shard.
fn lone_node(seed: u64) -> (Node, Arc<ModelDisk>) {
    let disk = Arc::new(ModelDisk::default());
    let keys = ["k", fabriq_core::NODE_KEY].map(|id| AccessKey { id: id.into(), secret: "s".into() }).into();
    let config = Config {
        id: 1,
        cluster: 1,
        shards: 1,
        workers: 1,
        boot: 1,
        address: String::new(),
        zone: String::new(),
        keys,
        seed,
        guarded_notes: Vec::new(),
        webhook_hosts: Vec::new(),
        stopwatch: || 0,
        tuning: Tuning::default(),
    };
    let founder = Member { id: 1, address: String::new(), zone: String::new(), leaving: false };
    let origin = fabriq_core::founding::Origin::Earlier { cluster: 1, at: 0, keys: None };
    disk.write(&fabriq_core::founding::found(disk.clone(), founder, 1, origin).unwrap().write);
    (Node::open(config, disk.clone(), Now::default()).0, disk)
}

#[test]
fn a_peer_s_reply_or_forward_of_an_unknown_kind_is_an_error_and_no_panic() {
    let (mut node, disk) = lone_node(1);
    let now = Now::default();
    let unknown = Bytes::from_static(&[255, 1, 0, 0, 0, 0, 0, 0]);
    while !node.is_ready() {
        node.handle(now, Input::Tick);
        node.flush();
        while let Some(output) = node.poll_output() {
            if let Output::Write(part, write) = output {
                disk.write(&write);
                node.handle(now, Input::Written(part));
            }
        }
    }
    let messages =
        vec![Deliver { to: 0, arrive: unknown.clone() }.into(), Relayed { client: 7, call: 8, reply: unknown }.into()];
    node.handle(
        now,
        Input::Frame {
            from: 2,
            frame: Frame { head: FrameHead { boot: 1, number: 1, times: Default::default() }, messages },
        },
    );
    node.flush();
    let is_error = |output: Output| matches!(output, Output::Reply { client: 7, call: 8, reply: Reply::Fault(_) });
    assert!(std::iter::from_fn(|| node.poll_output()).any(is_error));
}

#[test]
fn no_sequence_of_requests_panics_a_node() {
    let mut leases = 0;
    for seed in 0..sized(60, 1000) as u64 {
        let mut rng = Rng::with_seed(seed);
        let (mut node, disk) = lone_node(seed);
        let mut now = Now::default();
        let mut session = 0;
        let mut lease = 0;
        let mut seen = Vec::new();
        let hello = Hello { key: "k".into(), secret: "s".into() };
        node.handle(now, Input::Request { client: 1, envelope: Envelope::default(), request: hello.into() });
        for step in 0..3000 {
            let mut request = request(&mut rng, step, session, lease, &seen[seen.len().saturating_sub(8)..]);
            if rng.u8(..5) == 0 {
                request = Request::decode(&formats::mutate(&request.encode(), &mut rng)).unwrap_or(request);
            }
            let group = if matches!(request, Request::Admin(_)) != (rng.u8(..30) == 0) { CATALOG } else { 0 };
            node.handle(
                now,
                Input::Request {
                    client: 1,
                    envelope: Envelope { id: rng.u64(..8), group, relay: rng.bool() },
                    request,
                },
            );
            if step % 4 == 0 {
                now = Now { monotonic: now.monotonic + 100_000, wall: now.wall + 100_000 };
                node.handle(now, Input::Tick);
            }
            // Requests pile up behind writes, as they do on a real disk.
            if rng.bool() {
                node.flush();
            }
            while let Some(output) = node.poll_output() {
                match output {
                    Output::Write(part, write) => {
                        disk.write(&write);
                        node.handle(now, Input::Written(part));
                    }
                    Output::Read(part, read) => node.handle(now, Input::Loaded(part, read.run())),
                    Output::Reply { reply: Reply::Opened(opened), .. } => session = opened.session,
                    Output::Reply { reply: Reply::Leased(leased), .. } => {
                        lease = leased.lease;
                        leases += 1;
                        seen.extend(leased.messages.spans.iter().map(Pick::from));
                    }
                    Output::Reply { reply: Reply::Found(found), .. } => {
                        seen.extend(found.messages.spans.iter().map(Pick::from))
                    }
                    _ => {}
                }
            }
        }
    }
    assert!(leases > 500, "the requests reached only {leases} leases");
}
