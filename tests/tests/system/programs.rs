//! The examples, the demo and the benchmarks run.

use crate::*;

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_examples_do_what_they_say() {
    let (cluster, _) = cluster(3).await;
    let run =
        |name: &str| stdout_of(Command::new(program(&format!("examples/{name}"))).env("FABRIQ_URL", cluster.url()));
    assert_eq!(run("hello"), "hello, world\n");
    assert_eq!(run("pipeline"), "the sum is 1250025000\n");
    let each =
        |order| format!("audit: order {order} placed\naudit: order {order} paid\nshipments: ship order {order} now\n");
    assert_eq!(sorted(&run("services")), sorted(&(1..=3).map(each).collect::<String>()));
}

#[test]
fn the_demo_accounts_for_every_message_and_pops_crossings() {
    let report = stdout_of(Command::new(program("fabriq-bench")).args(["demo", "--scale", "0.1", "--for", "15s"]));
    assert!(report.starts_with("sent      200000\nreceived  200000\nlost      0\nrepeated  0\nrate"), "{report}");
    assert!(
        ["\nmap       http://127.0.0.1:", " enter ", " exit "].iter().all(|part| report.contains(part)),
        "{report}"
    );
}

#[test]
fn every_benchmark_runs_and_gives_numbers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    stdout_of(Command::new(program("fabriq-bench")).args(["--scale", "0.005", "--json"]).arg(file.path()));
    let report: Value = serde_json::from_reader(file).unwrap();
    let figures = report["figures"].as_array().unwrap();
    assert!(figures.len() > 50 && figures.iter().all(|figure| figure["value"].is_number()), "{report}");
}

#[tokio::test]
async fn the_comparison_runs_every_workload_here_and_on_a_named_endpoint() {
    let cluster = Cluster::start(1).await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("results");
    let endpoint = format!("http://{}", cluster.nodes[0].address);
    let mut command = Command::new(program("fabriq-bench"));
    command.args(["compare", "--systems", "fabriq,fabriq-sqs,sqs", "--runs", "1", "--time", "300ms"]);
    command.args(["--sqs-endpoint", &endpoint, "--sqs-key", &cluster.key()]);
    stdout_of(command.arg("--json").arg(&file).arg("--charts").arg(directory.path()));
    let report: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let results = report["results"].as_array().unwrap();
    let is_positive = |figure: &Value| figure.as_f64() > Some(0.0);
    assert_eq!(results.len(), 3 * 6 + 1);
    for result in results {
        assert!(is_positive(&result["messages_per_s"]) && is_positive(&result["p99_ms"]), "{result}");
        assert_eq!(is_positive(&result["rss_mb"]), result["system"] != "sqs", "{result}");
    }
    for chart in ["throughput", "latency", "kill"] {
        assert!(
            std::fs::read_to_string(directory.path().join(chart).with_extension("svg")).unwrap().contains("fabriq")
        );
    }
}
