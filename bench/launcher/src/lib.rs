//! Runs fabriq nodes as real processes on loopback, and ends them when dropped.

mod bridge;
pub mod network;

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use fabriq_client::{Client, ClusterStatus};
use rustix::process::Pid;
pub use rustix::{fs::sync as sync_disks, process::Signal};

pub use crate::bridge::Bridge;

const SETTLE_WITHIN: Duration = Duration::from_secs(90);

/// A program of this workspace, built with the same profile as the running one.
pub fn program(name: &str) -> PathBuf {
    let own = std::env::current_exe().expect("a process knows its program");
    let found = own.ancestors().skip(1).take(2).map(|directory| directory.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built beside {}; build the whole workspace", own.display()))
}

/// Polls until `probe` gives something.
pub async fn wait_for<T>(what: &str, limit: Duration, mut probe: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    loop {
        match probe().await {
            Some(found) => return Ok(found),
            None if Instant::now() >= deadline => bail!("not within {limit:?}: {what}"),
            None => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// A child that is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, sent: Signal) {
        // It is not reaped until it is waited for, so the id is still its own.
        signal(self.0.id(), sent);
    }

    pub async fn exit(&mut self, limit: Duration) -> Result<ExitStatus> {
        wait_for("the process ends", limit, async || self.0.try_wait().ok()?).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = Pid::from_raw(pid as i32).map(|pid| rustix::process::kill_process(pid, signal));
}

/// A named figure from a process's file, such as `status` or `io`.
pub fn proc_figure(pid: u32, file: &str, field: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok()).unwrap_or(f64::NAN)
}

/// The processor time of a process so far, user and system.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: u64 = fields.skip(11).take(2).filter_map(|field| field.parse::<u64>().ok()).sum();
    Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// The name of each thread that a process has now, with its processor time so far.
pub fn thread_times(pid: u32) -> Vec<(String, Duration)> {
    let read = |task: fs::DirEntry| {
        let name = fs::read_to_string(task.path().join("comm")).ok()?;
        let stat = fs::read_to_string(task.path().join("schedstat")).ok()?;
        Some((name.trim().to_owned(), Duration::from_nanos(stat.split(' ').next()?.parse().ok()?)))
    };
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().filter_map(read).collect()
}

/// The size of the files below a directory, without their holes.
pub fn disk_bytes(path: &Path) -> u64 {
    let size = |entry: fs::DirEntry| {
        if entry.path().is_dir() {
            disk_bytes(&entry.path())
        } else {
            entry.metadata().map_or(0, |file| file.len().min(file.blocks() * 512))
        }
    };
    fs::read_dir(path).into_iter().flatten().flatten().map(size).sum()
}

/// Has the system write out and forget the files below a directory, so that they are next read from the disk.
pub fn drop_from_page_cache(path: &Path) {
    for path in fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            drop_from_page_cache(&path);
        } else if let Ok(file) = File::open(path) {
            let _ = file.sync_data();
            let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
        }
    }
}

pub struct Node {
    pub address: String,
    pub directory: PathBuf,
    /// Further flags of `fabriq serve`.
    pub flags: Vec<String>,
    /// A command that runs the node, such as one that enters a namespace.
    pub wrapper: Vec<String>,
    pub process: Option<Process>,
}

impl Node {
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.0.id())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.with_extension("log")).unwrap_or_default()
    }

    /// A figure from `/proc/PID/status`, such as `VmRSS` or `VmHWM`, in megabytes.
    pub fn memory_mb(&self, field: &str) -> f64 {
        proc_figure(self.pid().unwrap_or(0), "status", field) * 1024.0 / 1e6
    }

    /// The whole response to an HTTP GET.
    pub fn get(&self, path: &str) -> Result<String> {
        let mut stream = TcpStream::connect(&self.address)?;
        let mut response = String::new();
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut response)?;
        Ok(response)
    }

    /// The sum of the series without names whose line holds this text.
    pub fn metric(&self, text: &str) -> Result<f64> {
        let page = self.get("/metrics")?;
        let lines = page.lines().filter(|line| line.contains(text) && !line.starts_with('#'));
        Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// Each cluster has a block of loopback addresses to itself, so that ports never clash.
    block: String,
    port: u16,
    pub directory: tempfile::TempDir,
}

impl Cluster {
    /// A cluster with no nodes yet.
    pub fn empty() -> Result<Self> {
        // Not the system's directory for temporary files, which may be in memory, where a sync is free.
        let directory = tempfile::Builder::new().prefix("cluster-").tempdir_in(program("fabriq").with_file_name(""))?;
        let block = format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..));
        Ok(Self { nodes: Vec::new(), block, port: fastrand::u16(10_000..30_000), directory })
    }

    pub async fn start(nodes: usize) -> Result<Self> {
        Self::start_with(nodes, &[]).await
    }

    pub async fn start_with(nodes: usize, flags: &[&str]) -> Result<Self> {
        let mut cluster = Self::empty()?;
        for _ in 0..nodes {
            cluster.plan(flags);
        }
        cluster.launch().await?;
        Ok(cluster)
    }

    /// Adds a node that is not started yet.
    pub fn plan(&mut self, flags: &[&str]) -> usize {
        let index = self.nodes.len();
        self.nodes.push(Node {
            address: format!("{}.{}:{}", self.block, index + 1, self.port),
            directory: self.directory.path().join(format!("node-{index}")),
            flags: flags.iter().map(|flag| flag.to_string()).collect(),
            wrapper: Vec::new(),
            process: None,
        });
        index
    }

    /// Starts every node, the first as the founder, and waits for the cluster to settle.
    pub async fn launch(&mut self) -> Result<ClusterStatus> {
        self.run(0)?;
        wait_for("the first node serves", SETTLE_WITHIN, async || self.url_file())
            .await
            .with_context(|| self.logs())?;
        (1..self.nodes.len()).try_for_each(|index| self.run(index))?;
        self.settle().await
    }

    pub fn secret_file(&self) -> PathBuf {
        self.directory.path().join("secret")
    }

    /// Starts a node, always with the same command line: the first has `--found`, and the others `--join`.
    pub fn run(&mut self, index: usize) -> Result<()> {
        let node = &self.nodes[index];
        let all = self.nodes.iter().map(|node| node.address.as_str()).collect::<Vec<_>>().join(",");
        let mut words = node.wrapper.iter().map(PathBuf::from).chain([program("fabriq")]);
        let mut command = Command::new(words.next().context("there is a program")?);
        command.args(words).args(["serve", "--listen", &node.address]).args(&node.flags);
        command.arg("--data-dir").arg(&node.directory).arg("--secret-file").arg(self.secret_file());
        command.args(if index == 0 { vec!["--found"] } else { vec!["--join", &all] });
        let log = File::options().create(true).append(true).open(node.directory.with_extension("log"))?;
        self.nodes[index].process = Some(Process(command.stdin(Stdio::null()).stderr(log).spawn()?));
        Ok(())
    }

    /// `kill -9`.
    pub fn kill(&mut self, index: usize) {
        self.nodes[index].process = None;
    }

    pub fn signal(&self, index: usize, signal: Signal) {
        self.nodes[index].process.iter().for_each(|process| process.signal(signal));
    }

    /// Waits for a node to end by itself.
    pub async fn exit(&mut self, index: usize) -> Result<ExitStatus> {
        self.nodes[index].process.take().context("it was not running")?.exit(SETTLE_WITHIN).await
    }

    fn url_file(&self) -> Option<String> {
        self.nodes.iter().find_map(|node| fs::read_to_string(node.directory.join("client.url")).ok())
    }

    /// A URL that names these nodes, in this order.
    pub fn url_of(&self, nodes: impl IntoIterator<Item = usize>) -> String {
        let url = self.url_file().expect("the cluster has started");
        let key = url.split('@').next().unwrap_or_default();
        let ca = url.trim().rsplit('?').next().unwrap_or_default();
        let addresses: Vec<&str> = nodes.into_iter().map(|index| self.nodes[index].address.as_str()).collect();
        format!("{key}@{}?{ca}", addresses.join(","))
    }

    pub fn url(&self) -> String {
        self.url_of(0..self.nodes.len())
    }

    /// `KEY:SECRET`.
    pub fn key(&self) -> String {
        self.url().trim_start_matches("fabriq://").split('@').next().unwrap_or_default().to_owned()
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(fabriq_client::connect(&self.url()).await?)
    }

    /// A client whose home is this node.
    pub async fn client_at(&self, index: usize) -> Result<Client> {
        Ok(fabriq_client::connect(&self.url_of([index])).await?)
    }

    /// Waits until every running node sees just the running nodes as members, with copies and leaders in place.
    pub async fn settle(&self) -> Result<ClusterStatus> {
        let running: Vec<usize> = (0..self.nodes.len()).filter(|&index| self.nodes[index].process.is_some()).collect();
        let mut last = String::new();
        let settled = wait_for("the cluster settles", SETTLE_WITHIN, async || {
            let mut settled = None;
            for &index in &running {
                let asked = async { anyhow::Ok(self.client_at(index).await?.cluster_status().await?) }.await;
                last = format!("node {index} gave {:?}", asked.as_ref().map(|status| &status.nodes));
                let status = settled.insert(asked.ok()?);
                let is_settled = status.is_settled()
                    && status.nodes.len() == running.len()
                    && status.shards.iter().all(|shard| shard.balanced);
                is_settled.then_some(())?;
            }
            settled
        });
        settled.await.with_context(|| format!("{last}\n{}", self.logs()))
    }

    pub fn logs(&self) -> String {
        let bridges = fs::read_to_string(self.directory.path().join("bridges.log"));
        self.nodes.iter().map(|node| format!("--- {}\n{}", node.address, node.log())).chain(bridges).collect()
    }

    /// By thread, which Linux counts in nanoseconds and not in ticks. A node's threads last as long as it does.
    pub fn cpu_time(&self) -> Duration {
        self.nodes.iter().filter_map(Node::pid).flat_map(thread_times).map(|(_, time)| time).sum()
    }

    /// The sum of a metric over the running nodes.
    pub fn metric(&self, text: &str) -> Result<f64> {
        self.nodes.iter().filter(|node| node.process.is_some()).map(|node| node.metric(text)).sum()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.logs());
        }
    }
}
