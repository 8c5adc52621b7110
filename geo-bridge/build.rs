//! Lists the files of the live map for embedding, after fetching its packages from npm.

use std::{
    env,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::{Command, exit},
};

fn install(map: &Path, out: &Path) -> Result<(), String> {
    for name in ["package.json", "package-lock.json", ".npmrc"] {
        println!("cargo::rerun-if-changed=map/{name}");
        fs::copy(map.join(name), out.join(name)).map_err(|error| format!("map/{name}: {error}"))?;
    }
    let mut npm = Command::new("npm");
    npm.args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"]).current_dir(out);
    match npm.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!("`npm ci` failed: {}", String::from_utf8_lossy(&output.stderr).replace('\n', " "))),
        Err(error) => Err(format!("npm cannot be run: {error}")),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let map = env::current_dir()?.join("map");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = Vec::new();
    if env::var_os("CARGO_FEATURE_MAP").is_some() {
        if let Err(cause) = install(&map, &out) {
            println!("cargo::error=the live map needs npm, and {cause}");
            println!("cargo::error=install npm, or leave the `map` feature out with `--no-default-features`");
            exit(1);
        }
        println!("cargo::rerun-if-changed=map/src\ncargo::rerun-if-changed=map/vendor.txt");
        for entry in fs::read_dir(map.join("src"))? {
            let entry = entry?;
            files.push((format!("/{}", entry.file_name().display()), entry.path()));
        }
        for (name, path) in fs::read_to_string(map.join("vendor.txt"))?.lines().filter_map(|line| line.split_once(' '))
        {
            files.push((format!("/vendor/{name}"), out.join("node_modules").join(path)));
        }
    }
    files.sort();
    let mut list = String::new();
    files.iter().try_for_each(|(name, path)| writeln!(list, "({name:?}, include_bytes!({path:?})),"))?;
    Ok(fs::write(out.join("map.rs"), format!("&[{list}]"))?)
}
