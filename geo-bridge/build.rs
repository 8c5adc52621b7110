//! Lists the files of the live map for embedding, after fetching its packages from npm.

#[path = "../scripts/web_page.rs"]
mod web_page;

use std::{env, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let map = env::current_dir()?.join("map");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = Vec::new();
    if env::var_os("CARGO_FEATURE_MAP").is_some() {
        if let Err(cause) = web_page::install(&map, &out) {
            web_page::give_up("map", &cause);
        }
        println!("cargo::rerun-if-changed=map/src\ncargo::rerun-if-changed=map/vendor.txt");
        files = web_page::files_in(&map.join("src"))?;
        for (name, path) in fs::read_to_string(map.join("vendor.txt"))?.lines().filter_map(|line| line.split_once(' '))
        {
            files.push((format!("/vendor/{name}"), out.join("node_modules").join(path)));
        }
    }
    web_page::write_list(files, &out.join("map.rs"))
}
