//! Small files that must be whole and private, and the lock on a directory.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, bail};

/// Replaces a file in one durable step. Only its owner can read it.
pub fn write_private(path: &Path, contents: &str) -> Result<()> {
    let staged = path.with_added_extension("new");
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&staged)?;
        file.write_all(contents.as_bytes())?;
        file.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    rename(&staged, path)
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    let rename = || {
        fs::rename(from, to)?;
        File::open(std::path::absolute(to)?.parent().unwrap_or(to))?.sync_all()
    };
    rename().with_context(|| format!("cannot rename {} to {}", from.display(), to.display()))
}

/// Makes the directory if need be, and keeps other processes out of it for as long as the result lives.
pub fn lock_directory(directory: &Path) -> Result<File> {
    let open = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        File::create(directory.join("lock"))
    };
    let lock = open().with_context(|| format!("cannot use the directory {}", directory.display()))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "the directory {} is in use by another fabriq; stop that one or choose another --data-dir",
                directory.display()
            )
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", directory.display())),
    }
}
