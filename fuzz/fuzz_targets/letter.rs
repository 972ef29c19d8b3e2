//! What other back ends and recordings put around a byte form's head. The first byte says how many of the others come
//! before a letter, and also how many are the CDR that the rest is a note on.
#![no_main]

use zerolane::fuzzing;
use zerolane_fuzz::{containers, fields};

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (name, owned) in zerolane_fuzz::specimens() {
        seeds.push([&[0][..], &owned.read().to_bytes_as(&name).unwrap(), b"int8 a\n"].concat());
        let (_, cdr, note) = fuzzing::to_noted(&name.as_str().into(), &owned.read()).unwrap();
        seeds.extend(u8::try_from(cdr.len()).map(|len| [vec![len], cdr, note].concat()));
    }
    seeds
}

libfuzzer_sys::fuzz_target!(init: zerolane_fuzz::seed!(seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let Some((&skip, body)) = input.split_first() else { return };
    let Some((cdr, note)) = body.split_at_checked(skip.into()) else { return };
    fuzzing::from_noted(cdr, note).iter().for_each(containers::check);
    let Ok((found, head, definition)) = fuzzing::letter(body, skip.into()) else { return };
    containers::check(&found);
    let (again, _, again_definition) =
        fuzzing::letter(&[&head.unwrap()[..], &found.3, &definition].concat(), 0).unwrap();
    assert_eq!((again.0.name(), again.1, again_definition), (found.0.name(), found.1, definition));
    assert_eq!((fields(&again.2), again.3), (fields(&found.2), found.3));
}
