//! The peer: ElasticMQ, one node that keeps everything in memory and checks no signature.

use std::{
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fabriq_launcher::{Process, program, wait_for};

use super::connection::{Connection, Endpoint};

const POM: &str = include_str!("../../peers/elasticmq/pom.xml");

pub fn version() -> Option<&'static str> {
    POM.split_once("elasticmq-server")?.1.split_once("<version>")?.1.split('<').next()
}

/// Fetches it from Maven the first time.
pub async fn start(directory: &Path) -> Result<(Process, Endpoint)> {
    let jars = program("fabriq").with_file_name("elasticmq");
    let pom = directory.join("pom.xml");
    let logging = directory.join("logback.xml");
    std::fs::write(&pom, POM)?;
    std::fs::write(&logging, r#"<configuration><root level="OFF"/></configuration>"#)?;
    let mut fetch = Command::new("mvn");
    fetch
        .args(["-q", "-B", "dependency:copy-dependencies", &format!("-DoutputDirectory={}", jars.display()), "-f"])
        .arg(pom);
    ensure!(
        fetch.stdout(std::io::stderr()).status().context("cannot run mvn; `make bench` installs it")?.success(),
        "cannot fetch ElasticMQ"
    );

    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut java = Command::new("java");
    java.args(["-XX:+UseParallelGC", "-Xms2g", "-Xmx2g", "-Dpekko.loglevel=OFF", "-Dpekko.stdout-loglevel=OFF"]);
    java.args(["-Drest-sqs.bind-hostname=127.0.0.1", "-Dnode-address.host=127.0.0.1"]);
    java.args([format!("-Drest-sqs.bind-port={port}"), format!("-Dnode-address.port={port}")]);
    java.arg(format!("-Dlogback.configurationFile={}", logging.display()));
    java.arg("-cp").arg(jars.join("*")).arg("org.elasticmq.server.Main");
    let process = Process(java.stdout(Stdio::null()).spawn().context("cannot run java")?);
    let endpoint = Endpoint::plain(format!("127.0.0.1:{port}"), "any:any".to_owned());
    wait_for("ElasticMQ listens", Duration::from_secs(60), async || Connection::open(&endpoint).await.ok()).await?;
    Ok((process, endpoint))
}
