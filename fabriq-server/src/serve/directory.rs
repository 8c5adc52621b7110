//! The data directory: who this node is, and whether its data can be trusted.
//!
//! | File | Holds |
//! |---|---|
//! | `node.json` | the directory's format, and the node's identity |
//! | `db/` | the segments of the log, and RocksDB |
//! | `watermark` | how far the database was synced, to catch a log or a manifest that lost its end |
//! | `client.url` | the URL for clients |
//! | `found` | the operator's word that this empty node is to found the cluster |
//! | `damaged`, `removed` | marks that this identity is over |

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use fabriq_protocol::{NodeId, ring};
use serde::{Deserialize, Serialize};

use super::watermark::Watermark;
use crate::files;

const FORMAT: u64 = 2;
pub const IDENTITY_FILE: &str = "node.json";
pub const REMOVED_FILE: &str = "removed";
const FOUND_FILE: &str = "found";
const FOUND_LOOK_EVERY: std::time::Duration = std::time::Duration::from_millis(200);
pub const URL_FILE: &str = "client.url";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub cluster: u64,
    pub shards: u16,
    /// Counts the node's starts.
    pub boot: u64,
}

impl Identity {
    fn checksum(&self) -> u64 {
        ring::hash(&[self.node, self.cluster, self.shards.into(), self.boot].map(u64::to_le_bytes).concat())
    }
}

#[derive(Serialize, Deserialize)]
struct IdentityFile {
    format: u64,

    identity: Identity,
    checksum: u64,
}

pub enum Contents {
    Nothing,
    Node(Identity),
    /// Why, and whose it was if that can still be read.
    Damaged(String, NodeId),
}

pub struct Directory {
    path: PathBuf,
    _lock: File,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Self> {
        Ok(Self { _lock: files::lock_directory(path)?, path: path.to_owned() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("db")
    }

    /// Where a database is built before it has an identity.
    pub fn new_database(&self) -> PathBuf {
        self.path.join("db.new")
    }

    fn watermark(&self) -> PathBuf {
        self.path.join("watermark")
    }

    pub(super) fn open_watermark(&self) -> Result<Watermark> {
        Watermark::open(&self.watermark()).with_context(|| format!("cannot open {}", self.watermark().display()))
    }

    pub fn damage_mark(&self) -> PathBuf {
        self.path.join("damaged")
    }

    /// Returns when the operator has marked this node as the founder.
    pub async fn founder_mark(&self) {
        while !self.path.join(FOUND_FILE).exists() {
            tokio::time::sleep(FOUND_LOOK_EVERY).await;
        }
    }

    pub fn unmark_founder(&self) -> Result<()> {
        let mark = self.path.join(FOUND_FILE);
        if mark.exists() {
            fs::remove_file(mark)?;
        }
        Ok(())
    }

    pub fn identity_in(path: &Path) -> Option<Identity> {
        Self::parse_identity(&fs::read(path.join(IDENTITY_FILE)).ok()?)
    }

    fn parse_identity(bytes: &[u8]) -> Option<Identity> {
        let file: IdentityFile = serde_json::from_slice(bytes).ok()?;
        (file.checksum == file.identity.checksum()).then_some(file.identity)
    }

    pub fn inspect(&self) -> Result<Contents> {
        let path = self.path.join(IDENTITY_FILE);
        let shown = self.path.display();
        ensure!(
            !self.path.join(REMOVED_FILE).exists(),
            "the node in {shown} was removed from its cluster; delete the directory to join anew"
        );
        let exists = |path: &Path| path.try_exists().with_context(|| format!("cannot look at {}", path.display()));
        if !exists(&path)? {
            let has_data = exists(&self.database())?;
            return Ok(if has_data {
                Contents::Damaged(format!("{IDENTITY_FILE} is missing"), 0)
            } else {
                Contents::Nothing
            });
        }
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let format = json["format"].as_u64().unwrap_or(0);
        ensure!(
            format <= FORMAT,
            "{shown} has format {format}, and this fabriq reads up to format {FORMAT}; run a newer fabriq"
        );
        let Some(identity) = Self::parse_identity(&bytes) else {
            return Ok(Contents::Damaged(format!("{IDENTITY_FILE} is corrupt"), 0));
        };
        if self.damage_mark().try_exists()? {
            let why = String::from_utf8_lossy(&fs::read(self.damage_mark())?).into_owned();
            return Ok(Contents::Damaged(why, identity.node));
        }
        if !self.database().exists() && self.new_database().exists() {
            files::rename(&self.new_database(), &self.database())?;
        }
        Ok(Contents::Node(identity))
    }

    pub fn save(&self, identity: Identity) -> Result<()> {
        let file = IdentityFile { format: FORMAT, identity, checksum: identity.checksum() };
        files::write_private(&self.path.join(IDENTITY_FILE), &format!("{}\n", serde_json::to_string_pretty(&file)?))
    }

    /// Keeps earlier releases out, before anything is written that they would misread.
    pub fn mark_format(&self) -> Result<()> {
        Self::identity_in(&self.path).map_or(Ok(()), |identity| self.save(identity))
    }

    /// Ends the directory's old identity, if it had one. Its database is set aside, never deleted.
    pub fn clear(&self) -> Result<()> {
        if self.database().exists() {
            files::write_private(&self.damage_mark(), "its replacement was interrupted")?;
            let aside = self.path.join(format!("damaged-{}", hex::encode(super::secret::random::<4>())));
            files::rename(&self.database(), &aside)?;
            tracing::warn!(
                "the damaged database is kept in {}; delete it once the cluster is healthy",
                aside.display()
            );
        }
        for path in [self.path.join(IDENTITY_FILE), self.watermark(), self.damage_mark()]
            .into_iter()
            .filter(|path| path.exists())
        {
            fs::remove_file(path)?;
        }
        if self.new_database().exists() {
            fs::remove_dir_all(self.new_database())?;
        }
        Ok(())
    }

    /// Makes the new database this identity's.
    pub fn adopt(&self, identity: Identity) -> Result<()> {
        self.save(identity)?;
        files::rename(&self.new_database(), &self.database())
    }

    /// The members that this node last knew.
    pub fn known_addresses(&self) -> Vec<String> {
        let url = fs::read_to_string(self.path.join(URL_FILE)).unwrap_or_default();
        let hosts = url.rsplit_once('@').and_then(|(_, rest)| rest.split_once('?')).map_or("", |(hosts, _)| hosts);
        let is_address = |host: &&str| host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        hosts.split(',').filter(is_address).map(str::to_owned).collect()
    }
}
