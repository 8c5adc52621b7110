//! A server's settings: each flag is also an environment variable and a key of a TOML file, in that order of rank.

use std::{ffi::OsString, io::Write, path::PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Arg, ArgMatches, Command, Parser, parser::ValueSource};
use toml::Value;

use crate::connection::RIVALS;

const CONFIG: &str = "config";

/// `servers` are the subcommands that take settings, and `prefix` starts the names of their variables.
fn command<C: Parser>(prefix: &str, servers: &[&str]) -> Command {
    let config = Arg::new(CONFIG)
        .long(CONFIG)
        .value_name("FILE")
        .value_parser(clap::value_parser!(PathBuf))
        .help_heading(None)
        .help("A TOML file with the names of flags as its keys. Flags and variables take precedence");
    let with_variable = |arg: Arg| match arg.get_long().filter(|_| !arg.is_hide_set()) {
        Some(long) => {
            let variable = format!("{prefix}_{}", long.to_uppercase().replace('-', "_"));
            arg.env(variable).hide_env_values(true)
        }
        None => arg,
    };
    let extend = |server: Command| server.arg(config.clone()).mut_args(with_variable);
    servers.iter().fold(C::command(), |command, server| command.mut_subcommand(server, extend))
}

fn is_given(given: &ArgMatches, id: &str) -> bool {
    matches!(given.value_source(id), Some(ValueSource::CommandLine | ValueSource::EnvVariable))
}

/// Has the arguments that name the cluster pass over their variables: one that is empty, or both where a flag is given.
fn rank_rivals(command: Command, has_flag: bool) -> Command {
    let rank = |arg: Arg| {
        let is_empty = arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
        // A name that is never set keeps the argument among the keys of a settings file.
        if has_flag || is_empty { arg.env("").hide_env(true) } else { arg }
    };
    RIVALS.iter().fold(command, |command, id| command.mut_arg(id, rank))
}

/// The flags that a file stands for, but for those that were given otherwise.
fn flags(text: &str, server: &Command, given: &ArgMatches) -> Result<Vec<OsString>> {
    // The parser's own message would quote the line, which may hold a secret.
    let table: toml::Table = text.trim_start_matches('\u{feff}').parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow::anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    let settings = || server.get_arguments().filter(|arg| arg.get_env().is_some() && arg.get_id() != CONFIG);
    let mut flags = Vec::new();
    let mut seen = Vec::new();
    for (key, value) in table {
        let long = key.to_lowercase().replace('_', "-");
        let Some(arg) = settings().find(|arg| arg.get_long() == Some(&long)) else {
            bail!(
                "the key `{key}` is unknown; there are {}",
                settings().filter_map(Arg::get_long).collect::<Vec<_>>().join(", ")
            );
        };
        anyhow::ensure!(!seen.contains(&long), "`{long}` is set twice");
        let id = arg.get_id().as_str();
        let rivals = if RIVALS.contains(&id) { &RIVALS[..] } else { &[id] };
        if !rivals.iter().any(|id| is_given(given, id)) {
            for value in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
                flags.extend(match (value, arg.get_action().takes_values()) {
                    (Value::Boolean(is_set), false) => is_set.then(|| format!("--{long}")),
                    (Value::String(text), true) => Some(format!("--{long}={text}")),
                    (Value::Integer(number), true) => Some(format!("--{long}={number}")),
                    (_, false) => bail!("`{key}` must be true or false"),
                    (_, true) => bail!("`{key}` must be text, a whole number or a list of them"),
                });
            }
        }
        seen.push(long);
    }
    Ok(flags.into_iter().map(OsString::from).collect())
}

/// Parses the program's command line. Where that is wrong or asks for help, the program ends.
pub fn parse<C: Parser>(prefix: &str, servers: &[&str]) -> Result<C> {
    let mut words = Vec::from_iter(std::env::args_os());
    let first = rank_rivals(command::<C>(prefix, servers), false).ignore_errors(true).try_get_matches_from(&words);
    let has_flag =
        |given: &ArgMatches| RIVALS.iter().any(|id| given.value_source(id) == Some(ValueSource::CommandLine));
    let mut strict = rank_rivals(command::<C>(prefix, servers), first.as_ref().is_ok_and(has_flag));
    strict.build();
    let mut file = None;
    if let Ok(first) = &first
        && let Some((name, given)) = first.subcommand().filter(|(name, _)| servers.contains(name))
        && let Some((path, server)) = given.get_one::<PathBuf>(CONFIG).zip(strict.find_subcommand(name))
    {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        words.extend(flags(&text, server, given).with_context(|| path.display().to_string())?);
        file = Some(path.clone());
    }
    let parsed = strict.try_get_matches_from(words).and_then(|matches| C::from_arg_matches(&matches));
    Ok(parsed.unwrap_or_else(|error| {
        if let Some(file) = file.filter(|_| error.use_stderr()) {
            eprintln!("with the keys of {} taken as flags:", file.display());
        }
        error.exit()
    }))
}

#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn print<C: Parser>(&self, prefix: &str, servers: &[&str]) -> Result<()> {
        let mut command = command::<C>(prefix, servers);
        let mut script = Vec::new();
        let name = command.get_name().to_owned();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
