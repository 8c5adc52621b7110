//! Build script of the crates that link RocksDB: provides the library that `.cargo/config.toml` names.

use std::{env, path::Path, process::Command};

pub fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    // With no directory named, or another than ours, librocksdb-sys needs no help.
    let Some(directory) = env::var_os("ROCKSDB_LIB_DIR") else {
        return;
    };
    let directory = Path::new(&directory);
    if !directory.ends_with(".rocksdb") {
        return;
    }
    let library = directory.join("librocksdb.a");
    println!("cargo::rerun-if-changed={}", library.display());
    let script = directory.with_file_name("scripts").join("rocksdb");
    println!("cargo::rerun-if-changed={}", script.display());
    let status = Command::new(&script).status();
    assert!(status.is_ok_and(|status| status.success()), "{} failed", script.display());
    if directory.join("librocksdb_companion.a").exists() {
        println!("cargo::rustc-link-search=native={}", directory.display());
        println!("cargo::rustc-link-lib=static:+whole-archive=rocksdb_companion");
    }
}
