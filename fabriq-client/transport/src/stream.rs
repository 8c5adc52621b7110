//! One ordered stream of a link, over QUIC or over TCP.

use std::io;

use bytes::Bytes;
use fabriq_protocol::{
    fault::Fault,
    frame::{Envelope, HEADER_BYTES},
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};

/// As much as one TLS record holds.
const RECORD_BYTES: usize = 16 << 10;

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;

pub enum Writer {
    Quic(quinn::SendStream),
    Tcp(BufWriter<Box<dyn AsyncWrite + Send + Unpin>>),
}

pub fn of_quic((send, receive): (quinn::SendStream, quinn::RecvStream)) -> (Writer, Reader) {
    (Writer::Quic(send), Box::new(receive))
}

pub fn of_tcp(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> (Writer, Reader) {
    let (reader, writer) = tokio::io::split(stream);
    (Writer::Tcp(BufWriter::with_capacity(RECORD_BYTES, Box::new(writer))), Box::new(reader))
}

impl Writer {
    /// Writes some of these chunks, and takes that off them. Returns how many are used up.
    pub async fn write_some(&mut self, chunks: &mut [Bytes]) -> io::Result<usize> {
        let stream = match self {
            Self::Quic(stream) => return Ok(stream.write_chunks(chunks).await?.chunks),
            Self::Tcp(stream) => stream,
        };
        let [first, rest @ ..] = chunks else { return Ok(0) };
        stream.write_all(&first.split_to(first.len().min(4 * RECORD_BYTES))).await?;
        if first.is_empty() && rest.is_empty() {
            stream.flush().await?;
        }
        Ok(first.is_empty().into())
    }

    pub async fn write_all(&mut self, mut chunks: &mut [Bytes]) -> io::Result<()> {
        while !chunks.is_empty() {
            let written = self.write_some(chunks).await?;
            chunks = &mut chunks[written..];
        }
        Ok(())
    }

    /// Ends the stream. That may wait for the other side to take all of it.
    pub async fn finish(&mut self) {
        // Where this fails, the other side is gone already.
        match self {
            Self::Quic(stream) => {
                let _ = stream.finish();
                let _ = stream.stopped().await;
            }
            Self::Tcp(stream) => drop(stream.shutdown().await),
        }
    }
}

/// Reads a frame's header. `None` means that the stream has ended.
pub async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Option<Result<(Envelope, usize), Fault>> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header).await.ok()?;
    Some(Envelope::open(header, limit))
}

/// Reads `length` bytes. `None` means that the stream has ended.
pub async fn read_record(stream: &mut (impl AsyncRead + Unpin), length: usize) -> Option<Bytes> {
    let mut record = Vec::with_capacity(length);
    read_until(stream, &mut record, length).await?;
    Some(record.into())
}

/// Reads on until `record` has this length. `None` means that the stream has ended. Cancel safe.
pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), record: &mut Vec<u8>, length: usize) -> Option<()> {
    while record.len() < length {
        stream.take((length - record.len()) as u64).read_buf(record).await.ok().filter(|read| *read > 0)?;
    }
    Some(())
}
