//! Runs a comparison under the limits of an ordinary network: a host for each server, packets of 1,500 bytes, and Linux's
//! usual socket buffers.

use std::{os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use fabriq_launcher::network;
use rustix::{
    net::{SocketType, sockopt},
    process::{self, PidfdFlags, PidfdGetfdFlags},
};

/// The usual `net.core.rmem_max` and `wmem_max`. A namespace cannot have its own, so each socket is given this.
const BUFFER_BYTES: usize = 208 << 10;
/// Set in such a run. It tells the peers' driver where its brokers go.
const HOSTS: &str = "FABRIQ_BENCH_HOSTS";

pub fn is_inside() -> bool {
    std::env::var_os(HOSTS).is_some()
}

/// Starts this program again in namespaces of its own. Once there, it makes the hosts.
pub fn enter() -> Result<()> {
    if is_inside() {
        return network::lay_out();
    }
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--map-root-user", "sh", "-c"]);
    command
        .arg(r#"mount -t tmpfs none /run && PATH=$PATH:/usr/sbin:/sbin ip link set lo up mtu 1500 && exec "$@""#)
        .arg("sh");
    command.arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
    command.env(HOSTS, network::HOSTS.join(",")).env("FABRIQ_UDP_BUFFER", BUFFER_BYTES.to_string());
    Err(command.exec()).context("cannot run `unshare`")
}

/// In such a run, shrinks the buffers of the UDP sockets that this process has now. The SDK has no setting for that.
pub fn limit_own_sockets() -> Result<()> {
    if !is_inside() {
        return Ok(());
    }
    let own = process::pidfd_open(process::getpid(), PidfdFlags::empty())?;
    let numbers =
        std::fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for number in numbers.collect::<Vec<_>>() {
        if let Ok(file) = process::pidfd_getfd(&own, number, PidfdGetfdFlags::empty())
            && sockopt::socket_type(&file) == Ok(SocketType::DGRAM)
        {
            sockopt::set_socket_recv_buffer_size(&file, BUFFER_BYTES)?;
            sockopt::set_socket_send_buffer_size(&file, BUFFER_BYTES)?;
        }
    }
    Ok(())
}
