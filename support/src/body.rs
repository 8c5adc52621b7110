//! Reads the body of an HTTP request, within its limits.

use std::{future::poll_fn, pin::Pin, sync::LazyLock, time::Duration};

use axum::body::{Body, HttpBody};
use tokio::time::timeout;

use crate::room::Room;

/// A message of 1 MiB can be six times that when it is escaped.
pub const BYTES_MAX: usize = 8 << 20;

static ROOM: LazyLock<Room> = LazyLock::new(Room::default);

#[derive(Debug, PartialEq, Eq)]
pub enum Unread {
    TooLarge,
    TooSlow,
    CutShort,
}

/// The body of a request that names this access key.
pub async fn read(mut body: Body, key: &str, within: Duration) -> Result<Vec<u8>, Unread> {
    if body.size_hint().lower() > BYTES_MAX as u64 {
        return Err(Unread::TooLarge);
    }
    let mut bytes = Vec::new();
    let mut share = ROOM.share(key);
    let reading = async {
        while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
            let data = frame.map_err(|_| Unread::CutShort)?.into_data().unwrap_or_default();
            if bytes.len() + data.len() > BYTES_MAX {
                return Err(Unread::TooLarge);
            }
            // Only what has come counts, so a length that is merely announced takes nothing from others.
            share.grow_to(bytes.len() + data.len()).await;
            bytes.extend_from_slice(&data);
        }
        Ok(())
    };
    timeout(within, reading).await.unwrap_or(Err(Unread::TooSlow)).map(|()| bytes)
}
