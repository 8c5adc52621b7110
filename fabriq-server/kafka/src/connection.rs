//! A client's connection. Its requests take effect, and are answered, in their order. Only produces overlap.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use fabriq_support::tls::Stream;
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};

use crate::{
    call::Client,
    requests::{self, Answering},
    wire::Malformed,
};

const REQUEST_BYTES_MAX: usize = 16 << 20;
const UNANSWERED_MAX: usize = 16;
const UNANSWERED_BYTES_MAX: usize = 2 * REQUEST_BYTES_MAX;
/// These need no room, so that large requests hold up nobody's heartbeat.
const SMALL_BYTES_MAX: u32 = 4096;
/// Longer than clients keep a connection that they do not use.
const IDLE_MAX: Duration = Duration::from_secs(600);
/// A request that has begun must be whole in this time, and an answer taken.
const FRAME_WITHIN: Duration = Duration::from_secs(60);
const READ_BUFFER_BYTES: usize = 8 << 10;

/// With the request's shares of the connection's memory and the door's.
type Unanswered = (Answering, [OwnedSemaphorePermit; 2]);

pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin), length: usize) -> Option<Bytes> {
    let mut frame = BytesMut::with_capacity(length);
    let mut rest = stream.take(length as u64);
    while frame.len() < length {
        rest.read_buf(&mut frame).await.ok().filter(|read| *read > 0)?;
    }
    Some(frame.freeze())
}

pub async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), chunks: &[Bytes]) -> Option<()> {
    let mut slices: Vec<_> =
        chunks.iter().filter(|chunk| !chunk.is_empty()).map(|chunk| std::io::IoSlice::new(chunk)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        let written = stream.write_vectored(rest).await.ok().filter(|written| *written > 0)?;
        std::io::IoSlice::advance_slices(&mut rest, written);
    }
    stream.flush().await.ok()
}

async fn take_request(
    stream: &mut (impl AsyncRead + Unpin),
    client: &Arc<Client>,
    own_bytes: &Arc<Semaphore>,
) -> Option<Result<Unanswered, Malformed>> {
    let length = timeout(IDLE_MAX, stream.read_u32()).await.ok()?.ok()?;
    if length as usize > REQUEST_BYTES_MAX {
        return Some(Err(Malformed("it has over 16 MiB")));
    }
    let take =
        |bytes: &Arc<Semaphore>| bytes.clone().acquire_many_owned(if length > SMALL_BYTES_MAX { length } else { 0 });
    let room = [take(own_bytes).await.ok()?, take(&client.door.request_bytes).await.ok()?];
    let frame = timeout(FRAME_WITHIN, read_frame(stream, length as usize)).await.ok()??;
    if client.is_revoked() {
        return None;
    }
    Some(requests::begin(frame, client).await.map(|answering| (answering, room)))
}

async fn read(
    stream: impl AsyncRead + Unpin,
    client: &Arc<Client>,
    unanswered: mpsc::Sender<Unanswered>,
) -> Option<()> {
    let mut stream = BufReader::with_capacity(READ_BUFFER_BYTES, stream);
    let own_bytes = Arc::new(Semaphore::new(UNANSWERED_BYTES_MAX));
    loop {
        let place = unanswered.reserve().await.ok()?;
        match take_request(&mut stream, client, &own_bytes).await? {
            Ok(request) => place.send(request),
            Err(Malformed(why)) => {
                tracing::warn!(
                    "closing the Kafka connection of `{}` from {} over a request: {why}",
                    client.key.entry.name,
                    client.host
                );
                return None;
            }
        }
    }
}

async fn write(mut stream: impl AsyncWrite + Unpin, mut unanswered: mpsc::Receiver<Unanswered>) -> Option<()> {
    while let Some((answering, room)) = unanswered.recv().await {
        let answer = answering.await?;
        drop(room);
        timeout(FRAME_WITHIN, write_frame(&mut stream, &answer.frame)).await.ok()??;
    }
    Some(())
}

/// What a client has asked before it hung up still takes effect, since with `acks=0` it waits for nothing.
pub async fn serve(stream: Box<dyn Stream>, client: Arc<Client>) {
    let (reading, writing) = io::split(stream);
    let (sender, receiver) = mpsc::channel(UNANSWERED_MAX);
    let mut writing = std::pin::pin!(write(writing, receiver));
    tokio::select! {
        _ = read(reading, &client, sender) => drop(timeout(FRAME_WITHIN, writing).await),
        _ = &mut writing => {}
        () = client.door.broker.stopped() => {}
    }
}
