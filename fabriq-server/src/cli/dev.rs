//! `fabriq dev`: a supervised cluster on loopback.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fabriq_core::AccessKey;
use fabriq_support::stop_signal;
use fabriq_support::{
    connection::{DEV_INFO_FILE, dev_directory},
    tls::Https,
};
use futures_util::future::{join_all, select_all};
use serde_json::{Value, json};
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::output;
use crate::{
    files,
    serve::Outbound,
    serve::{directory, secret::Secret},
    sqs::Disks,
};

const RESTART_AFTER: Duration = Duration::from_secs(2);
/// A cluster that serves but is not yet whole, as when it is moving a backlog, is announced after this long anyway.
const SETTLE_WITHIN: Duration = Duration::from_secs(20);
/// Nodes that end this often before the cluster serves are not going to start.
const EARLY_ENDS_MAX: usize = 3;

#[derive(clap::Args)]
pub struct Dev {
    /// How many nodes. An existing directory keeps at least those it has
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=64))]
    nodes: u16,
    /// How many threads run the shards on each node [default: one for every two cores, up to 8]
    #[arg(long, value_name = "N", value_parser = crate::serve::workers)]
    workers: Option<u16>,
    /// How many copies of each shard a new cluster keeps [default: 3, from three nodes on]
    #[arg(long, value_name = "1|3|5", value_parser = crate::serve::copies)]
    copies: Option<u8>,
    /// Where the cluster lives, and resumes from [default: ~/.local/share/fabriq/dev]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The first node's UDP and TCP port. The others take the next ones
    #[arg(long, default_value_t = 7400, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    #[command(flatten)]
    disks: Disks,
    #[command(flatten)]
    outbound: Outbound,
    #[command(flatten)]
    https: Https,
}

enum State {
    Running(Child),
    RestartsAt(Instant),
    Removed,
}

struct Member {
    address: String,
    directory: PathBuf,
    state: State,
}

struct Supervisor {
    directory: PathBuf,
    /// The root key, once the cluster serves.
    key: AccessKey,
    secret: Secret,
    copies: Option<u8>,
    workers: Option<u16>,
    outbound: Outbound,
    disks: Disks,
    https: Https,
    members: Vec<Member>,
}

impl Dev {
    pub async fn run(self) -> Result<()> {
        let directory = std::path::absolute(self.data_dir.clone().map_or_else(dev_directory, Ok)?)?;
        let _lock = files::lock_directory(&directory)?;
        let _ = std::fs::remove_file(directory.join(DEV_INFO_FILE));
        let stop = stop_signal()?;
        let secret = Secret::read(&directory.join("secret"), true)?;
        let members = self.members(&directory)?;
        let key = secret.root_key();
        let needed = self.copies.unwrap_or(1);
        ensure!(usize::from(needed) <= members.len(), "--copies {needed} needs --nodes {needed} or more");
        let mut supervisor = Supervisor {
            members,
            directory,
            key,
            secret,
            copies: self.copies,
            workers: self.workers,
            outbound: self.outbound,
            disks: self.disks,
            https: self.https,
        };
        let result = tokio::select! {
            result = supervisor.run() => result,
            () = stop => Ok(()),
        };
        // Nothing is gained by handing over when all stop, and whatever was confirmed is on disk.
        let running = supervisor.members.iter_mut().filter_map(|member| match &mut member.state {
            State::Running(child) => Some(child.kill()),
            _ => None,
        });
        join_all(running).await;
        result
    }

    fn members(&self, directory: &Path) -> Result<Vec<Member>> {
        let home = |index: u16| directory.join(format!("node-{index}"));
        let count = (0..64).rfind(|&index| home(index).exists()).map_or(0, |last| last + 1).max(self.nodes);
        ensure!(self.port.checked_add(count - 1).is_some(), "--port {} leaves no room for {count} nodes", self.port);
        let member = |index| {
            let address = format!("127.0.0.1:{}", self.port + index);
            let free = std::net::UdpSocket::bind(&address).and_then(|_| std::net::TcpListener::bind(&address));
            free.with_context(|| {
                format!(
                    "cannot listen on {address}; if the port is in use, stop what holds it or choose another --port"
                )
            })?;
            Ok(Member { address, directory: home(index), state: State::RestartsAt(Instant::now()) })
        };
        (0..count).map(member).collect()
    }
}

impl Supervisor {
    fn addresses(&self) -> Vec<String> {
        let present = self.members.iter().filter(|member| !matches!(member.state, State::Removed));
        present.map(|member| member.address.clone()).collect()
    }

    fn url(&self) -> String {
        self.secret.url(&self.key, &self.addresses())
    }

    fn start(&mut self, index: usize) -> Result<()> {
        let member = &self.members[index];
        if member.directory.join(directory::REMOVED_FILE).exists() {
            self.members[index].state = State::Removed;
            return Ok(());
        }
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--supervised", "--listen", &member.address]).arg("--data-dir").arg(&member.directory);
        command.arg("--secret-file").arg(self.directory.join("secret"));
        command.args(self.copies.map(|copies| format!("--copies={copies}")));
        command.args(self.workers.map(|workers| format!("--workers={workers}")));
        command.envs(self.https.environment());
        command.args(self.outbound.import_from.iter().map(|host| format!("--import-from={host}")));
        command.args(self.outbound.webhook_to.iter().map(|host| format!("--webhook-to={host}")));
        command.args(self.disks.disks_encrypted.then_some("--disks-encrypted"));
        for variable in ["FABRIQ_CONFIG", "FABRIQ_FOUND", "FABRIQ_JOIN", "FABRIQ_ADVERTISE"] {
            command.env_remove(variable);
        }
        // A first node that was wiped must rejoin, not found a second cluster.
        let others_have_data =
            self.members[1..].iter().any(|other| other.directory.join(directory::IDENTITY_FILE).exists());
        if index == 0 && !others_have_data {
            command.arg("--found");
        } else {
            command.args(["--join", &self.addresses().join(",")]);
        }
        if std::env::var_os("FABRIQ_LOG").is_none() {
            command.env("FABRIQ_LOG", "error,fabriq=warn");
        }
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start a node")?;
        self.members[index].state = State::Running(child);
        Ok(())
    }

    /// Waits for a node to end or to be due, and returns which.
    async fn next_event(&mut self) -> usize {
        let events = self.members.iter_mut().map(|member| {
            Box::pin(async {
                match &mut member.state {
                    State::Running(child) => drop(child.wait().await),
                    State::RestartsAt(at) => sleep_until(*at).await,
                    State::Removed => std::future::pending().await,
                }
            })
        });
        select_all(events).await.1
    }

    async fn run(&mut self) -> Result<()> {
        (0..self.members.len()).try_for_each(|index| self.start(index))?;
        let url_files = self.members.iter().map(|member| member.directory.join(directory::URL_FILE)).collect();
        let mut serving = Box::pin(wait_until_serving(url_files, self.addresses().len()));
        let mut ends = 0;
        self.key = loop {
            tokio::select! {
                key = &mut serving => break key,
                index = self.next_event() => ends += usize::from(!self.attend(index)?),
            }
            ensure!(ends < EARLY_ENDS_MAX, "nodes keep ending while the cluster starts");
        };
        self.write_info()?;
        eprintln!(
            "fabriq serves on {} from {}; stop it with Ctrl-C. Its URL:",
            self.addresses().join(", "),
            self.directory.display()
        );
        output::print(self.url())?;
        if cfg!(feature = "console") {
            let scheme = self.https.scheme();
            let key = &self.key;
            eprintln!("Its console: {scheme}://{}/console/#key={}:{}", self.addresses()[0], key.id, key.secret);
        }
        loop {
            let index = self.next_event().await;
            if self.attend(index)? {
                self.write_info()?;
            }
        }
    }

    /// Starts a node that is due, or schedules one that has ended. Returns whether it was started.
    fn attend(&mut self, index: usize) -> Result<bool> {
        if let State::Running(_) = self.members[index].state {
            eprintln!("node {index} has ended");
            self.members[index].state = State::RestartsAt(Instant::now() + RESTART_AFTER);
            return Ok(false);
        }
        self.start(index).map(|()| true)
    }

    fn write_info(&self) -> Result<()> {
        let node = |member: &Member| {
            let pid = match &member.state {
                State::Running(child) => child.id(),
                State::RestartsAt(_) => None,
                State::Removed => return None,
            };
            Some(
                json!({ "pid": pid, "address": member.address, "http": format!("{}://{}", self.https.scheme(), member.address), "data_dir": member.directory.to_string_lossy() }),
            )
        };
        let key = &self.key;
        let nodes = self.members.iter().filter_map(node).collect::<Value>();
        let info = json!({ "url": self.url(), "access_key": key.id, "secret_key": key.secret, "nodes": nodes });
        files::write_private(&self.directory.join(DEV_INFO_FILE), &format!("{info:#}\n"))
    }
}

/// Connects with the URL that some node has written, and returns its key too.
async fn connect(url_files: &[PathBuf]) -> Option<(fabriq_client::Client, AccessKey)> {
    let written = url_files.iter().filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file)));
    let url = std::fs::read_to_string(written.max()?.1).ok()?;
    let client = timeout(Duration::from_secs(1), fabriq_client::connect(&url)).await.ok()?.ok()?;
    let (id, secret) = url.strip_prefix("fabriq://")?.split_once('@')?.0.split_once(':')?;
    Some((client, AccessKey { id: id.to_owned(), secret: secret.to_owned() }))
}

/// Returns the root key.
async fn wait_until_serving(url_files: Vec<PathBuf>, nodes: usize) -> AccessKey {
    let started = Instant::now();
    let serves = async |client: &fabriq_client::Client| {
        client.cluster_status().await.is_ok_and(|status| {
            let is_whole =
                status.is_settled() && status.nodes.len() >= nodes && status.shards.iter().all(|shard| shard.balanced);
            is_whole || started.elapsed() > SETTLE_WITHIN && status.shards.iter().all(|shard| shard.leader.is_some())
        })
    };
    let (client, key) = loop {
        if let Some(connected) = connect(&url_files).await {
            break connected;
        }
        sleep(Duration::from_millis(50)).await;
    };
    while !serves(&client).await {
        sleep(Duration::from_millis(50)).await;
    }
    let _ = client.close().await;
    key
}
