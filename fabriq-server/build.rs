//! Lists the console's files for embedding, and provides RocksDB.

#[path = "../scripts/link_rocksdb.rs"]
mod link_rocksdb;

use std::{env, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    link_rocksdb::main();
    println!("cargo::rerun-if-changed=console/src");
    let mut files = fs::read_dir(env::current_dir()?.join("console/src"))?.collect::<Result<Vec<_>, _>>()?;
    files.sort_by_key(fs::DirEntry::file_name);
    let mut list = String::new();
    for file in files {
        writeln!(list, "(\"/{}\", include_bytes!({:?})),", file.file_name().display(), file.path())?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("console.rs"), format!("&[{list}]"))?)
}
