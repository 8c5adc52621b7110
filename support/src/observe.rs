//! A server's logs and metrics.

use std::{io::IsTerminal, time::Duration};

use anyhow::Result;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tracing_subscriber::EnvFilter;

const SECONDS: [f64; 11] = [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0];
/// For the histograms whose names end with `_entries`.
const ENTRIES: [f64; 8] = [0.0, 1.0, 4.0, 16.0, 64.0, 256.0, 4096.0, 65536.0];
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Logging {
    /// How to write logs, to standard error. FABRIQ_LOG selects them
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true, help_heading = None)]
    log_format: Format,
}

impl Logging {
    /// Logs what `FABRIQ_LOG` selects, or else `default`.
    pub fn start(&self, default: &str) {
        let filter = EnvFilter::try_from_env("FABRIQ_LOG").unwrap_or_else(|_| default.into());
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
        match self.log_format {
            Format::Text => logger.with_ansi(std::io::stderr().is_terminal()).init(),
            Format::Json => logger.json().flatten_event(true).init(),
        }
    }
}

/// The process's metrics.
#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Once for a process, within its runtime.
    pub fn install() -> Result<Self> {
        let builder = PrometheusBuilder::new().set_buckets(&SECONDS)?;
        let handle =
            builder.set_buckets_for_metric(Matcher::Suffix("_entries".into()), &ENTRIES)?.install_recorder()?;
        let upkeep = handle.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_EVERY).await;
                upkeep.run_upkeep();
            }
        });
        Ok(Self(handle))
    }

    /// The page for one scrape. What `record` records is on this page only, so the series of a deleted queue go with it.
    pub fn render(&self, record: impl FnOnce()) -> String {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, record);
        self.0.render() + &recorder.handle().render()
    }
}

/// Sets a counter if the name ends with `_total`, and else a gauge.
pub fn report(name: &'static str, help: &'static str, labels: &[(&'static str, &str)], value: f64) {
    let labels: Vec<(&str, String)> = labels.iter().map(|&(label, text)| (label, text.to_owned())).collect();
    if name.ends_with("_total") {
        metrics::describe_counter!(name, help);
        metrics::counter!(name, &labels).absolute(value as u64);
    } else {
        metrics::describe_gauge!(name, help);
        metrics::gauge!(name, &labels).set(value);
    }
}
