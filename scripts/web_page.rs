//! For the build scripts of the crates that embed a web page: fetches its packages from npm, and lists its files.

use std::{
    fmt::Write,
    fs, io,
    path::{Path, PathBuf},
    process::{Command, exit},
};

/// Ends the build for want of the page that `feature` embeds, and says how to do without it.
pub fn give_up(feature: &str, cause: &str) -> ! {
    println!("cargo::error=the {feature} is built with npm, and {cause}");
    println!("cargo::error=install npm, or leave the `{feature}` feature out with `--no-default-features`");
    exit(1);
}

pub fn npm(directory: &Path, arguments: &[&str]) -> Result<(), String> {
    let output = Command::new("npm").args(arguments).current_dir(directory).output();
    let output = output.map_err(|error| format!("npm cannot be run: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(format!("`npm {}` failed: {}", arguments[0], String::from_utf8_lossy(&output.stderr).replace('\n', " ")))
}

/// Installs the production packages of the page at `source` in `out`, and runs none of their scripts.
pub fn install(source: &Path, out: &Path) -> Result<(), String> {
    for name in ["package.json", "package-lock.json", ".npmrc"] {
        let path = source.join(name);
        println!("cargo::rerun-if-changed={}", path.display());
        fs::copy(&path, out.join(name)).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    npm(out, &["ci", "--omit=dev", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"])
}

/// The files of a directory, each with the path at which it is served.
pub fn files_in(directory: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let served = |entry: fs::DirEntry| (format!("/{}", entry.file_name().display()), entry.path());
    fs::read_dir(directory)?.map(|entry| entry.map(served)).collect()
}

/// Writes an expression of type `&[(&str, &[u8])]`, for `include!`.
pub fn write_list(mut files: Vec<(String, PathBuf)>, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
    files.sort();
    let mut list = String::new();
    for (name, file) in files {
        writeln!(list, "({name:?}, include_bytes!({file:?})),")?;
    }
    Ok(fs::write(path, format!("&[{list}]"))?)
}
