//! Runs a comparison under the limits of an ordinary network: packets of 1,500 bytes, and Linux's usual socket buffers.

use std::{os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use rustix::{
    net::{SocketType, sockopt},
    process::{self, PidfdFlags, PidfdGetfdFlags},
};

/// The usual `net.core.rmem_max` and `wmem_max`. A namespace cannot have its own, so each socket is given this.
const BUFFER_BYTES: usize = 208 << 10;
const IS_INSIDE: &str = "FABRIQ_BENCH_ETHERNET";

fn is_inside() -> bool {
    std::env::var_os(IS_INSIDE).is_some()
}

/// Starts this program again in a network namespace of its own, unless it is there already.
pub fn enter() -> Result<()> {
    if is_inside() {
        return Ok(());
    }
    let mut command = Command::new("unshare");
    command.args(["--net", "--map-root-user", "sh", "-c"]);
    command.arg(r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up mtu 1500 && exec "$@""#).arg("sh");
    command.arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
    command.env(IS_INSIDE, "1").env("FABRIQ_UDP_BUFFER", BUFFER_BYTES.to_string());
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
