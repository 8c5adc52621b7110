//! A backup's file. Numbers are little-endian.
//!
//! ```text
//! file   = "fabriq backup 2\n", record (a BackupHead), record* (each a BackupPage), u32 0, SHA-256 of all before
//! record = u32 length, bytes
//! ```

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fabriq_protocol::{
    CATALOG,
    backup::{BackupHead, BackupPage},
    codec::Record,
    limits,
};
use ring::digest::{self, SHA256};

const NAME: &[u8] = b"fabriq backup ";
const FORMAT: &[u8] = b"2\n";
/// The same, but that the secrets of the keys are not sealed.
const FORMAT_1: &[u8] = b"1\n";

pub struct Writer<W> {
    out: W,
    digest: digest::Context,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, head: &BackupHead) -> io::Result<Self> {
        let mut writer = Self { out, digest: digest::Context::new(&SHA256) };
        writer.put(&[NAME, FORMAT].concat())?;
        writer.record(head).map(|_| writer)
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.out.write_all(bytes)
    }

    /// Returns its size.
    pub fn record(&mut self, record: &impl Record) -> io::Result<usize> {
        let bytes = record.encode();
        self.put(&(bytes.len() as u32).to_le_bytes())?;
        self.put(&bytes).map(|()| bytes.len())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.put(&[0; 4])?;
        self.out.write_all(self.digest.finish().as_ref()).and_then(|()| self.out.flush())
    }
}

struct Reader<R> {
    input: R,
    digest: digest::Context,
}

impl<R: Read> Reader<R> {
    /// Fewer only at the end of the file.
    fn up_to(&mut self, length: usize) -> Result<Bytes> {
        let mut bytes = Vec::with_capacity(length);
        (&mut self.input).take(length as u64).read_to_end(&mut bytes)?;
        self.digest.update(&bytes);
        Ok(bytes.into())
    }

    fn take(&mut self, length: usize) -> Result<Bytes> {
        Some(self.up_to(length)?).filter(|bytes| bytes.len() == length).context("it is damaged: it is cut short")
    }

    fn record<T: Record>(&mut self) -> Result<Option<T>> {
        let length = u32::from_le_bytes(self.take(4)?[..].try_into()?) as usize;
        ensure!(length <= limits::REPLY_BYTES_MAX, "it is damaged: a record's length is impossible");
        let bytes = Some(self.take(length)?).filter(|bytes| !bytes.is_empty());
        bytes.map(|bytes| T::decode(&bytes).context("it is damaged")).transpose()
    }
}

/// Gives each page to `take`. Only success says that they were the right ones.
pub fn read(input: impl Read, mut take: impl FnMut(BackupPage)) -> Result<BackupHead> {
    let mut reader = Reader { input, digest: digest::Context::new(&SHA256) };
    ensure!(reader.up_to(NAME.len())? == NAME, "it is no fabriq backup, or is damaged or still compressed");
    let format = reader.take(FORMAT.len())?;
    ensure!(format == FORMAT || format == FORMAT_1, "it is of a newer format, or damaged; try a newer fabriq");
    let head: BackupHead = reader.record()?.context("it is damaged: it has no head")?;
    while let Some(page) = reader.record::<BackupPage>()? {
        ensure!(page.group < head.shards || page.group == CATALOG, "it is damaged: a page is of no shard");
        take(page);
    }
    let digest = reader.digest.clone().finish();
    ensure!(reader.up_to(digest.as_ref().len() + 1)? == digest.as_ref(), "it is damaged: its checksum is wrong");
    Ok(head)
}

#[cfg(test)]
mod tests {
    use fabriq_protocol::backup::ChunkRow;

    use super::*;

    #[test]
    fn any_flipped_bit_cut_or_addition_is_refused() {
        let head = BackupHead { cluster: 1, shards: 2, at: 3 };
        let mut file = Vec::new();
        let row = ChunkRow { space: b's', key: vec![1], value: "value".into() };
        let page = BackupPage { group: 1, rows: vec![row], next: None };
        let mut pages = Vec::new();
        let mut writer = Writer::new(&mut file, &head).unwrap();
        writer.record(&page).and(writer.finish()).unwrap();
        assert_eq!((read(&file[..], |page| pages.push(page)).unwrap(), pages), (head, vec![page]));
        for bit in 0..file.len() * 8 {
            let mut flipped = file.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            for damaged in [&flipped[..], &file[..bit / 8], &[&file[..], &[0]].concat()] {
                assert!(read(damaged, drop).unwrap_err().to_string().contains("damaged"), "bit {bit}");
            }
        }
    }
}
