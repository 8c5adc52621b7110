//! Holds features on disk until all are known, and then gives them in the order of their times.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
};

use crate::feature::{Content, NewFeature};

pub struct Sorter {
    file: BufWriter<File>,
    /// Each feature's time, where it starts, and its length.
    places: Vec<(u64, u64, u32)>,
    length: u64,
}

/// A feature's line, the length of its id, its id and its value.
fn encode(line: u64, new_feature: &NewFeature) -> Vec<u8> {
    let id_length = new_feature.id.len() as u16;
    [&line.to_le_bytes()[..], &id_length.to_le_bytes(), new_feature.id.as_bytes(), &new_feature.content().value(None)]
        .concat()
}

fn decode(bytes: &[u8], time: u64) -> Option<(u64, NewFeature)> {
    let (line, rest) = bytes.split_first_chunk()?;
    let (id_length, rest) = rest.split_first_chunk()?;
    let (id, value) = rest.split_at_checked(u16::from_le_bytes(*id_length).into())?;
    let id = str::from_utf8(id).ok()?.to_owned();
    let (Content { point, properties }, _) = Content::parse(value)?;
    Some((u64::from_le_bytes(*line), NewFeature { id, point, properties: properties.to_owned(), time: Some(time) }))
}

impl Sorter {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile()?), places: Vec::new(), length: 0 })
    }

    /// The feature has a time.
    pub fn add(&mut self, line: u64, new_feature: &NewFeature) -> io::Result<()> {
        let bytes = encode(line, new_feature);
        self.places.push((new_feature.time.unwrap_or(0), self.length, bytes.len() as u32));
        self.length += bytes.len() as u64;
        self.file.write_all(&bytes)
    }

    pub fn sorted(mut self) -> io::Result<impl ExactSizeIterator<Item = io::Result<(u64, NewFeature)>>> {
        let file = self.file.into_inner()?;
        self.places.sort_unstable();
        Ok(self.places.into_iter().map(move |(time, start, length)| {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, start)?;
            decode(&bytes, time).ok_or(io::ErrorKind::InvalidData.into())
        }))
    }
}
