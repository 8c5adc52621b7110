//! Splits CSV text into rows, in memory that stays near a row's own size.

use std::io::BufRead;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::items::{ITEM_BYTES_MAX, too_large, unreadable};
use crate::Result;

/// Four times a spreadsheet's. Whatever follows the last of these counts as one more field.
pub const FIELDS_MAX: usize = 1 << 16;

pub struct Rows<R> {
    text: R,
    parser: Reader,
    lines: Lines,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// Counts lines that end in CR, LF or both.
#[derive(Default)]
struct Lines {
    ended: u64,
    last: u8,
}

impl Lines {
    fn pass(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.ended += u64::from(byte == b'\r' || byte == b'\n' && self.last != b'\r');
            self.last = byte;
        }
    }
}

pub struct Row<'a> {
    /// Where it starts.
    pub line: u64,
    /// Whether the end of a line ended it, and not the end of the text.
    pub is_ended: bool,
    bytes: &'a [u8],
    ends: &'a [usize],
}

impl<'a> Row<'a> {
    /// Without the spaces around them. `None` unless they are UTF-8.
    pub fn fields(&self) -> Option<Vec<&'a str>> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(self.ends).map(|(start, &end)| str::from_utf8(self.bytes[start..end].trim_ascii()).ok()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }
}

impl<R: BufRead> Rows<R> {
    pub fn new(text: R, separator: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(separator).build();
        Self { text, parser, lines: Lines::default(), bytes: vec![0; 1024], ends: vec![0; FIELDS_MAX + 1] }
    }

    fn skip_empty_lines(&mut self) -> Result<()> {
        while let &[byte @ (b'\r' | b'\n'), ..] = self.text.fill_buf().map_err(unreadable)? {
            self.lines.pass(&[byte]);
            self.text.consume(1);
        }
        Ok(())
    }

    /// Reads no further than the row's end, so a row is had as soon as it has come.
    pub fn read(&mut self) -> Result<Option<Row<'_>>> {
        self.skip_empty_lines()?;
        let line = self.lines.ended + 1;
        let mut taken = 0;
        let mut length = 0;
        let mut count = 0;
        loop {
            let input = self.text.fill_buf().map_err(unreadable)?;
            let is_ended = !input.is_empty();
            let (state, read, written, ended) =
                self.parser.read_record(input, &mut self.bytes[length..], &mut self.ends[count..]);
            self.lines.pass(&input[..read]);
            self.text.consume(read);
            (taken, length, count) = (taken + read, length + written, count + ended);
            match state {
                _ if taken > ITEM_BYTES_MAX => return Err(too_large(line)),
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.bytes.resize((2 * length).min(ITEM_BYTES_MAX + 1), 0),
                ReadRecordResult::OutputEndsFull => count -= 1,
                ReadRecordResult::End => return Ok(None),
                ReadRecordResult::Record => {
                    return Ok(Some(Row { line, is_ended, bytes: &self.bytes[..length], ends: &self.ends[..count] }));
                }
            }
        }
    }
}
