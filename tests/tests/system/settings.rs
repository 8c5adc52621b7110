//! Settings by flag, variable and file, and completions.

use std::fs;

use crate::*;

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let mut cluster = Cluster::empty().unwrap();
    cluster.plan(&[]);
    let node = &cluster.nodes[0];
    let file = cluster.directory.path().join("fabriq.toml");
    let text = format!(
        "\u{feff}# A node.\r\n\r\nData_Dir = {:?}\r\nsecret-file = {:?}\nlisten = 'nowhere:1'\nfound = true\njoin = []\nzone = 'file'\nshards = 2\n",
        node.directory,
        cluster.secret_file()
    );
    fs::write(&file, text).unwrap();
    let mut command = Cli::at(String::new()).command("serve --zone flag");
    command.env("FABRIQ_CONFIG", &file).env("FABRIQ_LISTEN", &node.address).env("FABRIQ_ZONE", "variable");
    cluster.nodes[0].process = Some(Process(command.stderr(Stdio::null()).spawn().unwrap()));
    until("it serves", async || cluster.nodes[0].directory.join("client.url").exists()).await;
    let status = cluster.settle().await.unwrap();
    assert_eq!((status.shards.len(), status.nodes[0].zone.as_deref()), (2, Some("flag")));
}

#[test]
fn a_bad_file_is_refused_by_name_and_gives_no_secret_away() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (program, text, cause) in [
        ("fabriq", "lisen = 'x'", "`lisen` is unknown"),
        ("geo-bridge", "[serve]\nlisten = 'x'", "`serve` is unknown"),
        ("fabriq", "found = 'yes'", "true or false"),
        ("fabriq", "data-dir = 'a'\ndata_dir = 'b'", "set twice"),
        ("fabriq", "shards = 0", "--shards"),
        ("geo-bridge", "\n\nurl = fabriq://KEY:hunter2@host:1", "line 3"),
    ] {
        fs::write(&file, text).unwrap();
        let cli = Cli { program, url: String::new() };
        let words = format!("serve --config {}", file.path().display());
        cli.fails(&words, b"", &[cause, file.path().to_str().unwrap()]);
        assert!(!String::from_utf8_lossy(&cli.run(&words, b"").stderr).contains("hunter2"));
    }
}

#[test]
fn completions_name_the_commands_and_their_flags() {
    for (program, flag) in [("fabriq", "secret-file"), ("geo-bridge", "thrift-table")] {
        for shell in ["bash", "zsh", "fish"] {
            assert!(Cli { program, url: String::new() }.ok(&format!("completions {shell}")).contains(flag));
        }
    }
}
