//! Three hosts on one bridge, each a network namespace with an MTU of 1,500.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::Cluster;

pub const HOSTS: [&str; 3] = ["10.77.0.10", "10.77.0.11", "10.77.0.12"];

/// Makes the hosts, as `node0` to `node2`. The caller, which is then 10.77.0.254, must be in network and mount namespaces of
/// its own, with a `/run` of its own.
pub fn lay_out() -> Result<()> {
    let mut script = "PATH=$PATH:/usr/sbin:/sbin
        ip link add hub type bridge; ip addr add 10.77.0.254/24 dev hub; ip link set hub up"
        .to_owned();
    for (node, host) in HOSTS.iter().enumerate() {
        script += &format!(
            "\nip netns add node{node}; ip link add port{node} type veth peer name eth0 netns node{node}
            ip link set port{node} master hub up; ip -n node{node} addr add {host}/24 dev eth0
            ip -n node{node} link set eth0 up; ip -n node{node} link set lo up"
        );
    }
    ensure!(Command::new("sh").args(["-ec", &script]).status()?.success(), "cannot make the network namespaces");
    Ok(())
}

impl Cluster {
    /// A node on each of the hosts that were [laid out](lay_out).
    pub async fn start_on_hosts() -> Result<Self> {
        let mut cluster = Self::empty()?;
        for host in HOSTS {
            let node = cluster.plan(&[]);
            cluster.nodes[node].address = format!("{host}:7400");
            cluster.nodes[node].wrapper = ["nsenter".to_owned(), format!("--net=/run/netns/node{node}")].into();
        }
        cluster.launch().await?;
        Ok(cluster)
    }
}
