//! Tests of real processes: the `fabriq` binary, on real sockets and disks.

mod access;
mod backups;
mod bad_input;
mod commands;
mod connections;
mod damage;
mod dev;
mod examples;
mod faults;
mod fixtures;
mod geo;
mod import;
mod manifests;
mod membership;
mod namespaces;
mod on_call;
mod programs;
mod settings;
mod syncs;
mod work;

use std::{
    io::Write,
    process::{Command, Output, Stdio},
    time::Duration,
};

use fabriq_client::Client;
use fabriq_launcher::{Cluster, Process, program, wait_for};
use fabriq_sim::{history::History, workload::Workload};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(90);

/// A command, aimed at one cluster.
struct Cli {
    program: &'static str,
    url: String,
}

impl Cli {
    fn at(url: String) -> Self {
        Self { program: "fabriq", url }
    }

    fn fabriq(cluster: &Cluster) -> Self {
        Self::at(cluster.url())
    }

    fn geo_bridge(cluster: &Cluster) -> Self {
        Self { program: "geo-bridge", url: cluster.url() }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(program(self.program));
        command.args(words.split_whitespace()).env("FABRIQ_URL", &self.url).stdin(Stdio::null());
        command
    }

    fn run(&self, words: &str, input: &[u8]) -> Output {
        let mut child =
            self.command(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            // A command that fails may not read all of it.
            scope.spawn(move || stdin.write_all(input).is_ok());
            child.wait_with_output().unwrap()
        })
    }

    fn feed(&self, words: &str, input: &[u8]) -> Vec<u8> {
        let output = self.run(words, input);
        assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    fn ok(&self, words: &str) -> String {
        String::from_utf8(self.feed(words, b"")).unwrap()
    }

    fn json(&self, words: &str) -> Vec<Value> {
        self.ok(words).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Requires a failure whose message has each of these parts.
    fn fails(&self, words: &str, input: &[u8], parts: &[&str]) {
        let output = self.run(words, input);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code().is_some_and(|code| (1..=2).contains(&code)),
            "{words} gave {}: {error}",
            output.status
        );
        assert!(parts.iter().all(|part| error.contains(part)) && output.stdout.is_empty(), "{words}: {error}");
    }
}

/// A cluster with the queue `q`.
async fn cluster(nodes: usize) -> (Cluster, Cli) {
    let cluster = Cluster::start(nodes).await.unwrap();
    let cli = Cli::fabriq(&cluster);
    cli.ok("queue create q");
    (cluster, cli)
}

fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into()
}

/// The status and the JSON of a request's answer.
fn request(agent: &ureq::Agent, method: &str, url: String, key: &str, body: &str) -> (u16, Value) {
    let request =
        ureq::http::Request::builder().method(method).uri(url).header("authorization", format!("Bearer {key}"));
    let mut response = agent.run(request.body(body).unwrap()).unwrap();
    (response.status().as_u16(), serde_json::from_reader(response.body_mut().as_reader()).unwrap_or_default())
}

/// Starts a cluster whose first node, or nodes, have directories already.
async fn start_on(cluster: &mut Cluster, nodes: usize) -> Client {
    (0..nodes).for_each(|node| cluster.run(node).unwrap());
    until("it has a URL", async || cluster.nodes[0].directory.join("client.url").exists()).await;
    let serving = async || {
        let client = cluster.client().await.ok()?;
        client.cluster_status().await.ok()?.shards.iter().all(|shard| shard.leader.is_some()).then_some(client)
    };
    wait_for("it serves", PATIENCE, serving).await.unwrap()
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, PATIENCE, async || holds().await.then_some(())).await.unwrap();
}

fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

async fn acked(client: &Client, queue: &str) -> u64 {
    client.queue_stats(queue).await.map_or(0, |stats| stats.acked)
}

/// The simulator's workload and checker, on real nodes.
async fn start_load(cluster: &Cluster) -> Workload {
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(cluster.client().await.unwrap());
    }
    let load = Workload::start(clients, fastrand::Rng::with_seed(1), Duration::from_millis(40)).await.unwrap();
    progress(&load).await;
    load
}

/// Waits until every producer has had time to reach every kind of queue again.
async fn progress(load: &Workload) {
    let before = load.history().sent.len();
    until("the load goes on", async || load.history().sent.len() > before + 300).await;
}

async fn finish(load: Workload) -> History {
    load.finish(PATIENCE).await.unwrap_or_else(|violation| panic!("{violation}"))
}
