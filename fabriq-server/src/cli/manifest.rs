//! `fabriq export` and `fabriq apply`.

use std::{
    io::{Read, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use fabriq_calls::Caller;
use fabriq_support::{Consent, text};
use fabriq_transport::Router;

use super::output;
use crate::manifest::{self, Plan};

pub async fn export(caller: &Caller<Router>) -> Result<()> {
    Ok(std::io::stdout().write_all(manifest::export(caller).await?.as_bytes())?)
}

#[derive(clap::Args)]
pub struct Apply {
    /// A TOML file such as `fabriq export` prints. `-` is standard input
    file: PathBuf,
    /// Print what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete what the file does not have. A queue that holds messages is refused
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Apply {
    fn read(&self) -> std::io::Result<String> {
        let file: Box<dyn Read> = if self.file.as_os_str() == "-" {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(&self.file)?)
        };
        std::io::read_to_string(text::decode(file.take(manifest::BYTES_MAX as u64 + 1), None)?)
    }

    pub async fn run(self, caller: &Caller<Router>) -> Result<()> {
        let text = self.read().with_context(|| format!("cannot read {}", self.file.display()))?;
        let plan = Plan::make(caller, text, self.prune).await?;
        plan.lines().try_for_each(output::print)?;
        let count = plan.lines().count();
        if self.dry_run || count == 0 {
            eprintln!("would change: {count}");
            return Ok(());
        }
        if self.prune {
            self.consent.ask(async || Ok(format!("Make these {count} changes?"))).await?;
        }
        plan.carry_out(caller).await?;
        eprintln!("changed: {count}");
        Ok(())
    }
}
