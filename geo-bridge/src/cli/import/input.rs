//! What an import reads: a file, or a stream, whose bulk is gathered first so that it is read as a file is.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek, Write},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use crate::read::HEAD_BYTES;

const CHUNK_BYTES: usize = 64 << 10;
/// A stream that brings less than [`BULK_BYTES`] in this time is live, as is one that goes on for [`BULK_TIME_MAX`].
const WINDOW: Duration = Duration::from_millis(500);
const BULK_BYTES: usize = 64 << 10;
const BULK_TIME_MAX: Duration = Duration::from_secs(10);

pub struct Input {
    /// What is at hand.
    pub start: File,
    pub rest: Option<Live>,
}

/// What a stream has yet to bring.
pub struct Live {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
}

impl Read for Live {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64
            && let Ok(chunk) = self.chunks.recv()
        {
            self.chunk = Cursor::new(chunk?);
        }
        self.chunk.read(buffer)
    }
}

/// Reads on a thread, so that a wait for more can end.
fn chunks(mut stream: File) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, chunks) = mpsc::sync_channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut read = || stream.read(&mut buffer).map(|length| (length > 0).then(|| buffer[..length].to_vec()));
        std::iter::from_fn(|| read().transpose()).try_for_each(|chunk| sender.send(chunk))
    });
    chunks
}

impl Input {
    /// Waits until a stream ends, or is live and has brought a start with which reading `can_begin`.
    pub fn new(mut file: File, can_begin: impl Fn(&[u8]) -> bool) -> io::Result<Self> {
        if file.metadata()?.is_file() && file.stream_position()? == 0 {
            return Ok(Self { start: file, rest: None });
        }
        let chunks = chunks(file);
        let mut start = tempfile::tempfile()?;
        let mut head = Vec::new();
        let mut began = None;
        let mut window_end = None::<Instant>;
        let mut bytes = 0;
        let is_live = loop {
            let wait = window_end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            match chunks.recv_timeout(wait) {
                Err(RecvTimeoutError::Disconnected) => break false,
                Err(RecvTimeoutError::Timeout) => {}
                Ok(chunk) => {
                    let chunk = chunk?;
                    start.write_all(&chunk)?;
                    head.extend(chunk.iter().take(HEAD_BYTES - head.len()));
                    bytes += chunk.len();
                }
            }
            let now = Instant::now();
            let began = *began.get_or_insert(now);
            if now >= *window_end.get_or_insert(now + WINDOW) {
                let is_bulk = std::mem::take(&mut bytes) >= BULK_BYTES && now < began + BULK_TIME_MAX;
                if !is_bulk && can_begin(&head) {
                    break true;
                }
                window_end = is_bulk.then_some(now + WINDOW);
            }
        };
        start.rewind()?;
        Ok(Self { start, rest: is_live.then(|| Live { chunks, chunk: Cursor::default() }) })
    }
}
