//! Writing a long file in the way that costs the kernel least.

use std::fs::File;
use std::io::{BufWriter, Result, Seek, SeekFrom, Write};

use rustix::fs::{FallocateFlags, fallocate};

/// What is written at a time. It is then still in the cache for its CRC.
const PIECE: usize = 256 << 10;
/// The space that is reserved at a time, which spares the file system its accounting for each block.
const AHEAD: u64 = 4 << 20;

/// A file that takes a piece at a time. Pieces start at multiples of their size, so each is one block of the page cache
/// and not a dozen small ones.
pub(super) struct Pieces {
    file: BufWriter<File>,
    at: u64,
    /// Where the reserved space ends. The file's length does not include it.
    reserved: u64,
}

impl Pieces {
    pub fn new(file: File) -> Self {
        // A short file reserves nothing.
        Self { file: BufWriter::with_capacity(PIECE, file), at: 0, reserved: AHEAD }
    }
}

impl Drop for Pieces {
    /// Gives back the space beyond the end. The file is whole even if that fails.
    fn drop(&mut self) {
        let file = self.file.get_ref();
        let _ = file.metadata().and_then(|found| file.set_len(found.len()));
    }
}

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let room = PIECE - self.at as usize % PIECE;
        if room == PIECE {
            self.file.flush()?;
        }
        if self.at >= self.reserved {
            // Not every file system can, and a full one still takes what fits.
            let _ = fallocate(self.file.get_ref(), FallocateFlags::KEEP_SIZE, self.reserved, AHEAD);
            self.reserved += AHEAD;
        }
        self.file.write(&bytes[..bytes.len().min(room)]).inspect(|&len| self.at += len as u64)
    }

    fn flush(&mut self) -> Result<()> {
        self.file.flush()
    }
}

impl Seek for Pieces {
    fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        self.file.seek(to).inspect(|&at| self.at = at)
    }

    fn stream_position(&mut self) -> Result<u64> {
        Ok(self.at)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_closed_file_keeps_no_space_beyond_its_end() {
        let (file, len) = (tempfile::tempfile().unwrap(), AHEAD + 1000);
        let mut pieces = Pieces::new(file.try_clone().unwrap());
        pieces.write_all(&vec![1; len as usize]).unwrap();
        pieces.flush().unwrap();
        drop(pieces);
        let found = file.metadata().unwrap();
        assert_eq!(found.len(), len);
        assert!(512 * found.blocks() < len + AHEAD / 2, "{} blocks", found.blocks());
    }
}
