//! Files that must be whole and private, and the lock on a directory.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

/// A file that replaces another in one durable step, or if dropped before, goes. Only its owner can read it.
pub struct Staged {
    pub file: File,
    staged: PathBuf,
    path: PathBuf,
}

impl Staged {
    /// Until then it has this extension added to its name.
    pub fn new(path: &Path, extension: &str) -> Result<Self> {
        let staged = path.with_added_extension(extension);
        let _ = fs::remove_file(&staged);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&staged);
        Ok(Self {
            file: file.with_context(|| format!("cannot write {}", path.display()))?,
            staged,
            path: path.to_owned(),
        })
    }

    pub fn commit(self) -> Result<()> {
        self.file.sync_all().with_context(|| format!("cannot write {}", self.path.display()))?;
        rename(&self.staged, &self.path)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.staged);
    }
}

pub fn write_private(path: &Path, contents: &str) -> Result<()> {
    let mut staged = Staged::new(path, "new")?;
    staged.file.write_all(contents.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
    staged.commit()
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
