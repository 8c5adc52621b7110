//! Files of text, as people save them.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_rw::DecodingReader;

const BUFFER_BYTES: usize = 256 << 10;

/// The value of `--encoding`.
pub fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected the name of an encoding, such as windows-1252, utf-16le or shift_jis")
}

/// Gives UTF-8 for text in the encoding that its byte-order mark names, or else in this one. Bytes that are not of that
/// encoding are an error. With neither, or with the mark of UTF-8, the bytes stay as they are.
pub fn decode<'a>(
    input: impl Read + 'a,
    encoding: Option<&'static Encoding>,
) -> io::Result<BufReader<Box<dyn Read + 'a>>> {
    let mut input = BufReader::new(input);
    let (marked, mark_bytes) = Encoding::for_bom(input.fill_buf()?).unzip();
    input.consume(mark_bytes.unwrap_or(0));
    let text: Box<dyn Read> = match marked.or(encoding).filter(|_| marked != Some(UTF_8)) {
        Some(encoding) => Box::new(DecodingReader::new(input, encoding.new_decoder_without_bom_handling())),
        None => Box::new(input),
    };
    Ok(BufReader::with_capacity(BUFFER_BYTES, text))
}
