//! Bundles the console for embedding, and provides RocksDB.

#[path = "../scripts/link_rocksdb.rs"]
mod link_rocksdb;
#[path = "../scripts/web_page.rs"]
mod web_page;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        copy_tree(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}

/// Works on a copy in `work`, so that the checkout stays as it is and its own `node_modules` plays no part.
fn bundle_console(work: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let source = env::current_dir()?.join("console");
    if work.exists() {
        fs::remove_dir_all(work)?;
    }
    fs::create_dir(work)?;
    for name in ["src", "tsconfig.json"] {
        println!("cargo::rerun-if-changed=console/{name}");
        copy_tree(&source.join(name), &work.join(name))?;
    }
    if let Err(cause) = web_page::install(&source, work).and_then(|()| web_page::npm(work, &["run", "bundle"])) {
        web_page::give_up("console", &cause);
    }
    web_page::files_in(&work.join("dist"))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    link_rocksdb::main();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let has_console = env::var_os("CARGO_FEATURE_CONSOLE").is_some();
    let files = if has_console { bundle_console(&out.join("console"))? } else { Vec::new() };
    web_page::write_list(files, &out.join("console.rs"))
}
