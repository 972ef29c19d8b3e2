//! One packet of a local socket, or the card beside one.
#![no_main]

use zerolane::{Error, fuzzing};

/// Zeros are a valid body of most notices.
fn seeds() -> Vec<Vec<u8>> {
    let known = fuzzing::conversation("a");
    let each = (0..32).map(|variant| [&known[0][..4], &[variant], &[0; 128]].concat());
    each.chain(known.clone()).collect()
}

libfuzzer_sys::fuzz_target!(init: zerolane_fuzz::seed!(seeds()), |packet: &[u8]| {
    match fuzzing::notice(packet) {
        Ok((shown, encoded)) => {
            assert!(encoded.len() <= packet.len() || shown.contains("protocol version"));
            assert_eq!(fuzzing::notice(&encoded).unwrap(), (shown, encoded.clone()));
            assert!(fuzzing::notice(&encoded[..encoded.len() - 1]).is_err());
        }
        Err(error) => assert!(matches!(error, Error::Corrupt(_)), "{error:?}"),
    }
});
