//! `fabriq dev`.

use std::{fs, net::UdpSocket, os::unix::fs::PermissionsExt, path::Path};

use fabriq_launcher::Signal;

use crate::*;

fn pids(info: &Value) -> Vec<i64> {
    info["nodes"].as_array().unwrap().iter().map(|node| node["pid"].as_i64().unwrap_or(0)).collect()
}

pub fn is_running(pid: i64) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn dev_supervises_resumes_and_is_the_default_cluster() {
    let home = tempfile::tempdir().unwrap();
    let is_free = |port: &u16| {
        (0..3).all(|node| {
            UdpSocket::bind(("127.0.0.1", port + node)).is_ok()
                && std::net::TcpListener::bind(("127.0.0.1", port + node)).is_ok()
        })
    };
    let port = std::iter::repeat_with(|| fastrand::u16(2000..10_000)).find(is_free).unwrap();
    let fabriq = |words: &str| {
        let mut command = Cli::at(String::new()).command(words);
        command.env_remove("FABRIQ_URL").env("XDG_DATA_HOME", home.path());
        command
    };
    let error_of = |words: &str| String::from_utf8(fabriq(words).output().unwrap().stderr).unwrap();
    let file = home.path().join("fabriq/dev/dev.json");
    let info = async |unlike: &[i64]| {
        let read = async || serde_json::from_slice(&fs::read(&file).ok()?).ok().filter(|info| pids(info) != unlike);
        wait_for("dev.json is written", PATIENCE, read).await.unwrap()
    };
    let start = || Process(fabriq(&format!("dev --port {port}")).stdout(Stdio::null()).spawn().unwrap());
    assert!(error_of("queue list").contains("start one with `fabriq dev`"));

    let mut dev = start();
    let first = info(&[]).await;
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(first["url"].as_str().unwrap().starts_with(&format!(
        "fabriq://{}:{}@",
        first["access_key"].as_str().unwrap(),
        first["secret_key"].as_str().unwrap()
    )));
    assert_eq!(first["nodes"][2]["http"], format!("http://127.0.0.1:{}", port + 2));
    assert!(Path::new(first["nodes"][2]["data_dir"].as_str().unwrap()).join("db").exists());
    assert!(["queue create q", "push q kept"].iter().all(|words| fabriq(words).status().unwrap().success()));
    assert!(error_of(&format!("dev --port {port}")).contains("in use by another fabriq"));
    assert!(error_of(&format!("dev --port {port} --data-dir {}/other", home.path().display())).contains("--port"));

    rustix::process::kill_process(rustix::process::Pid::from_raw(pids(&first)[1] as i32).unwrap(), Signal::KILL)
        .unwrap();
    let second = pids(&info(&pids(&first)).await);
    assert!(second[0] == pids(&first)[0] && second.iter().all(|&pid| is_running(pid)));
    dev.signal(Signal::TERM);
    assert!(dev.exit(PATIENCE).await.unwrap().success() && !second.iter().any(|&pid| is_running(pid)));

    let dev = start();
    let third = pids(&info(&second).await);
    assert_eq!(fabriq("pop q").output().unwrap().stdout, b"kept\n");
    drop(dev);
    until("the nodes end with a dev that was killed", async || !third.iter().any(|&pid| is_running(pid))).await;
}
