//! Standard output, for messages that may be finished only once their reader has them.
//!
//! What lies in a pipe is lost when its reader ends, and a reader takes all that lies there, however little it wants.
//! So a pipe gets one message at a time, and the next only when that one has been read.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    ioctl::{Getter, Opcode, ioctl},
    net::{AddressFamily, sockopt::socket_domain},
    pipe::{fcntl_getpipe_size, fcntl_setpipe_size},
};

/// A pipe of one page is writable just when it is empty, which is how the kernel can tell us that it has been read.
const PAGE_BYTES: usize = 4096;
const LOOK_AGAIN_MAX: Duration = Duration::from_millis(20);
/// `SIOCOUTQ`: how much a socket has sent that its peer has not taken.
const UNREAD_IN_SOCKET: Opcode = 0x5411;

enum Kind {
    /// With the size that it had.
    Pipe(Option<usize>),
    /// What some programs give their children in place of a pipe.
    LocalSocket,
    File,
    Other,
}

pub struct Sink {
    out: File,
    kind: Kind,
}

impl Sink {
    pub fn stdout() -> io::Result<Self> {
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let kind = match out.metadata()?.file_type() {
            kind if kind.is_fifo() => {
                let size = fcntl_getpipe_size(&out)?;
                Kind::Pipe(fcntl_setpipe_size(&out, PAGE_BYTES).ok().map(|_| size))
            }
            kind if kind.is_socket() && socket_domain(&out)? == AddressFamily::UNIX => Kind::LocalSocket,
            kind if kind.is_file() => Kind::File,
            _ => Kind::Other,
        };
        Ok(Self { out, kind })
    }

    /// Writes the texts, and tells `taken` how many more of them are safe with the reader, or on the disk.
    pub fn write(&mut self, texts: &[Vec<u8>], mut taken: impl FnMut(usize)) -> io::Result<()> {
        if let Kind::File | Kind::Other = self.kind {
            self.out.write_all(&texts.concat())?;
            if let Kind::File = self.kind {
                self.out.sync_data()?;
            }
            taken(texts.len());
            return Ok(());
        }
        for text in texts {
            self.out.write_all(text)?;
            self.wait_until_read()?;
            taken(1);
        }
        Ok(())
    }

    fn unread_bytes(&self) -> io::Result<u64> {
        if let Kind::Pipe(_) = self.kind {
            return Ok(rustix::io::ioctl_fionread(&self.out)?);
        }
        #[allow(unsafe_code)]
        // SAFETY: on a socket, this request writes one `int`.
        let bytes = unsafe { ioctl(&self.out, Getter::<UNREAD_IN_SOCKET, std::ffi::c_int>::new()) }?;
        Ok(bytes as u64)
    }

    fn wait_until_read(&self) -> io::Result<()> {
        let mut pause = Duration::from_micros(10);
        loop {
            let has_ended = self.poll(None)?.intersects(PollFlags::ERR | PollFlags::HUP);
            if self.unread_bytes()? == 0 {
                // A socket that is closed unread is emptied, and says so with an error.
                let was_dropped = matches!(self.kind, Kind::LocalSocket)
                    && self.poll(Some(&Timespec::default()))?.contains(PollFlags::ERR);
                return if was_dropped { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) };
            }
            if has_ended {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            std::thread::sleep(pause);
            pause = LOOK_AGAIN_MAX.min(pause * 2);
        }
    }

    /// Waits until there is room to write, or no reader.
    fn poll(&self, limit: Option<&Timespec>) -> io::Result<PollFlags> {
        let mut out = [PollFd::new(&self.out, PollFlags::OUT)];
        retry_on_intr(|| poll(&mut out, limit))?;
        Ok(out[0].revents())
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if let Kind::Pipe(Some(size)) = self.kind {
            let _ = fcntl_setpipe_size(&self.out, size);
        }
    }
}
