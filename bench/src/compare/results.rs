//! What the runs come to: medians, and fabriq's ratios to its targets.

use serde_json::{Value, json};

use super::{
    floor::Floor,
    system::{Name, Sample, System},
    workload::{Workload, word},
};
use crate::report::{Report, Target, median};

pub fn summary(system: &System, workload: Workload, samples: &[Sample]) -> Value {
    let middle = |of: fn(&Sample) -> f64| median(samples.iter().map(of));
    // What a system elsewhere uses cannot be seen from here.
    let local = |of| (!system.pids.is_empty()).then(|| middle(of));
    let rates = samples.iter().map(|sample| sample.outcome.rate());
    let p99s = samples.iter().map(|sample| sample.outcome.p99_ms);
    json!({
        "system": system.name,
        "workload": workload,
        "messages_per_s": middle(|sample| sample.outcome.rate()),
        "messages_per_s_min": rates.clone().reduce(f64::min),
        "messages_per_s_max": rates.reduce(f64::max),
        "p50_ms": middle(|sample| sample.outcome.p50_ms),
        "p99_ms": middle(|sample| sample.outcome.p99_ms),
        "p99_ms_min": p99s.clone().reduce(f64::min),
        "p99_ms_max": p99s.reduce(f64::max),
        "p999_ms": middle(|sample| sample.outcome.p999_ms),
        "rss_mb": local(|sample| sample.rss_bytes / 1e6),
        "server_cpu_us_per_message": local(|sample| sample.server_cpu.as_secs_f64() * 1e6 / sample.outcome.messages as f64),
        "driver_cpu_us_per_message": middle(|sample| sample.driver_cpu.as_secs_f64() * 1e6 / sample.outcome.messages as f64),
        "bytes_written_per_message": local(|sample| sample.written_bytes / sample.outcome.messages as f64),
        "repeated": samples.iter().map(|sample| sample.outcome.repeated).sum::<u64>(),
        "ordered": samples.iter().all(|sample| sample.outcome.ordered),
        "runs": samples.len(),
    })
}

/// fabriq's ratios to its peers and to the floor, for the results that there are.
pub fn judge(results: &[Value], floor: &Floor) -> Report {
    let mut report = Report::new(1.0);
    let least = Target::AtLeast;
    let under = Target::Under;
    let figure = |name: Name, workload: Workload, field: &str| {
        results.iter().find(|result| result["system"] == json!(name) && result["workload"] == json!(workload))?[field]
            .as_f64()
    };
    let mut targets = vec![
        (Name::KafkaShareFsync, Workload::Batched, "messages_per_s", least(3.0)),
        (Name::KafkaShareFsync, Workload::Unbatched, "messages_per_s", least(3.0)),
        (Name::KafkaShareFsync, Workload::Large, "messages_per_s", least(1.0)),
        (Name::KafkaShareFsync, Workload::Latency, "p99_ms", under(0.333)),
        (Name::KafkaShareFsync, Workload::Keyed, "messages_per_s", least(1.5)),
        (Name::KafkaClassicDefault, Workload::Batched, "rss_mb", under(1.0 / 6.0)),
        (Name::KafkaClassicDefault, Workload::Batched, "messages_per_s", least(1.0)),
        (Name::KafkaClassicDefault, Workload::Sustained, "messages_per_s", least(1.0)),
        (Name::KafkaClassicDefault, Workload::Unbatched, "messages_per_s", least(3.0)),
        (Name::KafkaClassicDefault, Workload::Backlog, "messages_per_s", least(0.9)),
        (Name::KafkaClassicDefault, Workload::Large, "messages_per_s", least(0.7)),
        (Name::KafkaClassicDefault, Workload::Latency, "p99_ms", under(1.0)),
        (Name::RabbitmqQuorum, Workload::Latency, "p99_ms", under(1.0)),
    ];
    let rated = [Workload::Batched, Workload::Unbatched, Workload::Large, Workload::Keyed, Workload::Backlog];
    targets.extend(rated.map(|workload| (Name::RabbitmqQuorum, workload, "messages_per_s", least(1.0))));
    for (peer, workload, field, target) in targets {
        if let Some((ours, theirs)) = figure(Name::Fabriq, workload, field).zip(figure(peer, workload, field)) {
            report.figure(&format!("over {peer}, {}, {field}", word(workload)), ours / theirs, "x", target);
        }
    }
    let of_topics = [
        (Name::FabriqTopic, Name::KafkaClassicDefault, Workload::Batched, "messages_per_s", least(1.2)),
        (Name::FabriqTopic, Name::KafkaClassicDefault, Workload::Cold, "messages_per_s", least(1.0)),
        (Name::FabriqKafka, Name::KafkaClassicDefault, Workload::Batched, "messages_per_s", least(1.0)),
        (Name::FabriqKafka, Name::KafkaClassicDefault, Workload::Unbatched, "messages_per_s", least(1.0)),
        (Name::FabriqKafka, Name::KafkaClassicDefault, Workload::Latency, "p99_ms", under(1.0)),
        (Name::FabriqKafka, Name::KafkaClassicDefault, Workload::Batched, "rss_mb", under(0.2)),
        (Name::FabriqKafka, Name::KafkaClassicFsync, Workload::Batched, "messages_per_s", least(3.0)),
        (Name::FabriqKafka, Name::KafkaClassicFsync, Workload::Unbatched, "messages_per_s", least(3.0)),
    ];
    for (own, peer, workload, field, target) in of_topics {
        if let Some((ours, theirs)) = figure(own, workload, field).zip(figure(peer, workload, field)) {
            report.figure(&format!("{own} over {peer}, {}, {field}", word(workload)), ours / theirs, "x", target);
        }
    }
    let own_rate = |workload| figure(Name::Fabriq, workload, "messages_per_s");
    if let Some((keyed, batched)) = own_rate(Workload::Keyed).zip(own_rate(Workload::Batched)) {
        report.figure("keyed over batched", keyed / batched, "x", least(0.6));
    }
    let cpu =
        ["server", "driver"].map(|side| figure(Name::Fabriq, Workload::Batched, &format!("{side}_cpu_us_per_message")));
    if let Some(cpu) = cpu.into_iter().sum::<Option<f64>>() {
        report.figure(
            "CPU per batched message, over the floor with RocksDB",
            cpu / floor.with(floor.rocksdb_us),
            "x",
            under(2.0),
        );
        report.figure("the same, over the floor with plain files", cpu / floor.with(floor.file_us), "x", under(1.8));
    }
    report
}
