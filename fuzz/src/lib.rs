//! What the targets share: seeds, and the properties of whatever a parser has accepted.

pub mod containers;
pub mod structs;

use std::fs;
use std::path::Path;

use zerolane::{AnyMessage, Message, View};

/// Puts seeds into the calling target's corpus.
#[macro_export]
macro_rules! seed {
    ($seeds:expr) => {
        $crate::write_seeds(env!("CARGO_BIN_NAME"), $seeds)
    };
}

#[doc(hidden)]
pub fn write_seeds(target: &str, seeds: impl IntoIterator<Item: AsRef<[u8]>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (index, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
    }
}

/// The stored byte forms, one of each container.
pub fn byte_forms() -> Vec<Vec<u8>> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data")).unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "zlms"));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// What they hold, and a message of each layout that they lack, with the types' names.
pub fn specimens() -> Vec<(String, zerolane::Owned<AnyMessage>)> {
    let stored = byte_forms().into_iter().map(|bytes| {
        let (view, name) = View::<AnyMessage>::from_bytes_named(&bytes).unwrap();
        (name.into(), view.copy().unwrap())
    });
    let made =
        containers::layouts().map(|message| (message.kind().into(), zerolane::Owned::new(message).unwrap()));
    stored.chain(made).collect()
}

/// A container's fields as they travel. Unlike the container, they equal themselves when one is NaN.
pub fn fields(message: &impl Message) -> Vec<u8> {
    message.encode().concat()
}
